# The encodings of a secret that are masked. They are those of `spellings` in masking.py.
#
# Input: a line for each secret, with each byte as three octal digits. Output: the length of the
# longest spelling, then a line for each, with each byte as a backslash and three digits.
sw_spellings_program='
function octal(text,  at, out) {
    for (at = 1; at <= length(text); at++) out = out byte(code[substr(text, at, 1)])
    return out
}
function byte(value) { return sprintf("\\%03o", value) }
function add(spelling) {
    found[spelling] = 1
    if (length(spelling) > longest) longest = length(spelling)
}
function add_base64(text) {
    if (length(text) < 7) return
    add(octal(text)); gsub(/\+/, "-", text); gsub("/", "_", text); add(octal(text))
}
function hex(format,  at, out) {
    for (at = 1; at <= size; at++) out = out sprintf(format, b[at])
    return octal(out)
}
function base64(before,  at, group, k, out) {
    for (at = 1 - before; at <= size; at += 3) {
        group = 0
        for (k = at; k < at + 3; k++) group = group * 256 + (k >= 1 && k <= size ? b[k] : 0)
        for (k = 0; k < 4; k++) {
            out = out (at + k > size + 1 ? "=" : substr(digits, int(group / 262144) + 1, 1))
            group = group % 262144 * 64
        }
    }
    return out
}
function url(safe, format, space,  at, c, out) {
    for (at = 1; at <= size; at++) {
        c = char[b[at]]
        if (c == " ") out = out space
        else out = out (c != "" && index(substr(digits, 1, 62) "_.-~" safe, c) ? c : sprintf(format, b[at]))
    }
    return octal(out)
}
function html(double, single,  at, c, out) {
    entity["\""] = double; entity["\047"] = single
    for (at = 1; at <= size; at++) {
        c = char[b[at]]
        out = out ((c in entity) ? octal(entity[c]) : byte(b[at]))
    }
    return out
}
function unicode(point) { return octal("\\" sprintf("u%04x", point)) }
function json(is_ascii, also,  at, c, point, more, out) {
    for (at = 1; at <= size; at++) {
        point = b[at]; c = char[point]
        if (point in escape) out = out octal("\\" escape[point])
        else if (c != "" && index(also, c)) out = out (c == "/" ? octal("\\/") : unicode(point))
        else if (point >= 32 && (point < 127 || !is_ascii)) out = out byte(point)
        else {
            more = point >= 240 ? 3 : point >= 224 ? 2 : point >= 192 ? 1 : 0
            if (more) point %= more == 3 ? 8 : more == 2 ? 16 : 32
            while (more-- > 0) point = point * 64 + b[++at] % 64
            if (point < 65536) out = out unicode(point)
            else out = out unicode(55232 + int(point / 1024)) unicode(56320 + point % 1024)
        }
    }
    return out
}
BEGIN {
    digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
    for (n = 32; n < 127; n++) { char[n] = sprintf("%c", n); code[char[n]] = n }
    escape[8] = "b"; escape[9] = "t"; escape[10] = "n"; escape[12] = "f"; escape[13] = "r"
    escape[34] = "\""; escape[92] = "\\"
    entity["&"] = "&amp;"; entity["<"] = "&lt;"; entity[">"] = "&gt;"
    split(",/,!*\047()", safes, ","); split(",/,<>&", alsos, ",")
}
{
    plain = ""
    for (n = 1; n <= NF; n++) b[n] = substr($n, 1, 1) * 64 + substr($n, 2, 1) * 8 + substr($n, 3, 1)
    for (size = NF; size && (b[size] == 10 || b[size] == 13); size--) {}
    if (!size) next
    for (n = 1; n <= size; n++) plain = plain byte(b[n])
    add(plain)
    for (n = 1; n <= 3; n++) {
        add(json(1, alsos[n])); add(json(0, alsos[n]))
        add(url(safes[n], "%%%02X", "%20")); add(url(safes[n], "%%%02X", "+"))
        add(url(safes[n], "%%%02x", "%20")); add(url(safes[n], "%%%02x", "+"))
    }
    add(html("\"", "\047")); add(html("&quot;", "&#x27;"))
    add(html("&quot;", "&#39;")); add(html("&#34;", "&#39;"))
    if (size < 6) next
    add(hex("%02x")); add(hex("%02X")); add_base64(base64(0))
    for (n = 2; n >= 0; n--) {
        skip = int((n * 4 + 2) / 3)
        add_base64(inner = substr(base64(n), skip + 1, int((n + size) * 4 / 3) - skip))
    }
    for (n = 1; n <= length(inner); n += 76) add_base64(substr(inner, n, 76))
}
END {
    printf "%d\n", longest / 4
    for (spelling in found) print spelling
}'
