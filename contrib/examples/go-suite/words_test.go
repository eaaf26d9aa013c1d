// Ordinary Go benchmarks. They know nothing of sweepd.
package words

import (
	"fmt"
	"strings"
	"testing"
)

var text = strings.Fields(strings.Repeat("Lazy dogs watch the quick fox jump over other dogs ", 50))
var result string

func BenchmarkCount(b *testing.B) {
	for _, size := range []int{50, 500} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for i := 0; i < b.N; i++ {
				Count(text[:size])
			}
		})
	}
}

func BenchmarkShout(b *testing.B) {
	for i := 0; i < b.N; i++ {
		result = Shout(text)
	}
}

func BenchmarkLongest(b *testing.B) {
	for i := 0; i < b.N; i++ {
		result = Longest(text)
	}
}
