package pipeline

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
)

// Expression is SQL text, or the JSON form of an expression, such as ["gt", "amount", 0].
// In a pipeline file the JSON form is written as a list or a mapping, not inside a string.
type Expression string

func (e Expression) isJSON() bool {
	return e != "" && (e[0] == '[' || e[0] == '{') && json.Valid([]byte(e))
}

// MarshalJSON writes SQL as a string and the JSON form as itself.
func (e Expression) MarshalJSON() ([]byte, error) {
	if e.isJSON() {
		return []byte(e), nil
	}
	return json.Marshal(string(e))
}

// Duration is a length of time, written as text such as "90s", "1h30m" or "7d".
type Duration time.Duration

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// leadingDays matches the unit that Go lacks, also as Lance's configuration spells it.
var leadingDays = regexp.MustCompile(`^(\d{1,6}) ?d(?:ays?)? ?`)

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	inHours := string(text)
	if match := leadingDays.FindStringSubmatch(inHours); match != nil {
		days, _ := strconv.Atoi(match[1])
		inHours = fmt.Sprintf("%dh%s", 24*days, inHours[len(match[0]):])
	}
	parsed, err := time.ParseDuration(inHours)
	if err != nil {
		return fmt.Errorf("%q is not a duration such as 90s, 24h or 7d", text)
	}
	*d = Duration(parsed)
	return nil
}

// Size is a number of bytes, written as a count or as text such as "256MiB".
type Size int64

func parseSize(text string) (Size, error) {
	parsed, err := humanize.ParseBytes(text)
	if err != nil || parsed > math.MaxInt64 {
		return 0, fmt.Errorf("%q is not a size such as 1000000 or 256MiB", text)
	}
	return Size(parsed), nil
}

// Version is a Lance version number or, if it is not all digits, a tag.
type Version string

// Number returns the version's number, and false for a tag.
func (v Version) Number() (uint64, bool) {
	number, err := strconv.ParseUint(string(v), 10, 64)
	return number, err == nil
}
