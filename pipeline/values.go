package pipeline

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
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

// UnmarshalJSON accepts a string, a list or a mapping.
func (e *Expression) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) || string(data) == "null" {
		return json.Unmarshal(data, (*string)(e))
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, data)
	*e = Expression(compact.String())
	return err
}

// Duration is a length of time, written as text such as "90s" or "1h30m".
type Duration time.Duration

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil {
		return fmt.Errorf("%q is not a duration such as 90s, 10m or 24h", text)
	}
	*d = Duration(parsed)
	return nil
}

// Size is a number of bytes, written as a count or as text such as "256MiB".
type Size int64

// UnmarshalJSON accepts a number or a string.
func (s *Size) UnmarshalJSON(data []byte) error {
	text := string(bytes.Trim(data, `"`))
	parsed, err := humanize.ParseBytes(text)
	if err != nil || parsed > math.MaxInt64 {
		return fmt.Errorf("%q is not a size such as 1000000 or 256MiB", text)
	}
	*s = Size(parsed)
	return nil
}
