// Package words has a few operations on the words of a text.
package words

import "strings"

// Count says how often each word occurs.
func Count(words []string) map[string]int {
	counts := map[string]int{}
	for _, word := range words {
		counts[word]++
	}
	return counts
}

// Shout joins the words in upper case.
func Shout(words []string) string {
	return strings.ToUpper(strings.Join(words, " "))
}

// Longest returns the first of the longest words.
func Longest(words []string) string {
	longest := ""
	for _, word := range words {
		if len(word) > len(longest) {
			longest = word
		}
	}
	return longest
}
