// Package glob adds ranges of numbers, such as {000..146}, to the patterns of package doublestar.
package glob

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const maxNames = 1_000_000

var numberRange = regexp.MustCompile(`\{(\d{1,18})\.\.(\d{1,18})\}`)

// HasRange reports whether a pattern has a range.
func HasRange(pattern string) bool { return numberRange.MatchString(pattern) }

// Expand returns a pattern for each number of each range. As in a shell, a leading zero at either end pads them all.
func Expand(pattern string) ([]string, error) {
	at := numberRange.FindStringSubmatchIndex(pattern)
	if at == nil {
		return []string{pattern}, nil
	}
	tails, err := Expand(pattern[at[1]:])
	if err != nil {
		return nil, err
	}
	from, to := pattern[at[2]:at[3]], pattern[at[4]:at[5]]
	a, _ := strconv.ParseInt(from, 10, 64) // 18 digits fit
	b, _ := strconv.ParseInt(to, 10, 64)
	first, last, width := min(a, b), max(a, b), 0
	if last-first >= int64(maxNames/len(tails)) {
		return nil, failure.Invalid.Errorf("the ranges in %s make over %d names: use * instead", pattern, maxNames)
	}
	if isPadded(from) || isPadded(to) {
		width = max(len(from), len(to))
	}
	var patterns []string
	for n := first; n <= last; n++ {
		for _, tail := range tails {
			patterns = append(patterns, fmt.Sprintf("%s%0*d%s", pattern[:at[0]], width, n, tail))
		}
	}
	return patterns, nil
}

func isPadded(number string) bool { return len(number) > 1 && number[0] == '0' }

// Matcher returns a test of names against a pattern. One that is malformed matches nothing.
func Matcher(pattern string) func(name string) bool {
	pattern = numberRange.ReplaceAllStringFunc(pattern, func(text string) string {
		numbers, err := Expand(text)
		if err != nil {
			return text
		}
		return "{" + strings.Join(numbers, ",") + "}"
	})
	return func(name string) bool { return doublestar.MatchUnvalidated(pattern, name) }
}
