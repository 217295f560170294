package kernel

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr/internal/vector"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

func isUTC(t *arrow.TimestampType) bool {
	zone, err := t.GetZone()
	return err == nil && zone == time.UTC
}

// clock returns a function that gives the time that a count of type t means, in t's zone.
func clock(t arrow.DataType) func(count int64) time.Time {
	zone, tick := time.UTC, vector.Tick(t)
	if timestamp, ok := t.(*arrow.TimestampType); ok {
		if known, err := timestamp.GetZone(); err == nil { // binding refuses unknown zones
			zone = known
		}
	}
	return func(count int64) time.Time {
		if tick >= time.Second {
			return time.Unix(count*int64(tick/time.Second), 0).In(zone)
		}
		seconds, rest := floorDiv(count, int64(time.Second/tick))
		return time.Unix(seconds, rest*int64(tick)).In(zone)
	}
}

// rescale converts a count of one tick to a count of another, rounding down.
func rescale(count int64, from, to time.Duration) (int64, bool) {
	if from >= to {
		return multiply(count, int64(from/to))
	}
	quotient, _ := floorDiv(count, int64(to/from))
	return quotient, true
}

// momentSetter returns a function that sets a row of out to a moment,
// or to the date or time of day that it has in its own zone.
func momentSetter(out *vector.Vector) func(row int, moment time.Time) bool {
	set, tick := intSetter(out), vector.Tick(out.Type)
	return func(i int, moment time.Time) bool {
		_, offset := moment.Zone()
		seconds, nanos := moment.Unix(), int64(moment.Nanosecond())
		days, secondOfDay := floorDiv(seconds+int64(offset), int64(vector.Day/time.Second))
		switch out.Type.ID() {
		case arrow.DATE32, arrow.DATE64:
			count, ok := rescale(days, vector.Day, tick)
			return ok && set(i, count)
		case arrow.TIME32, arrow.TIME64:
			seconds = secondOfDay
		}
		whole, ok := rescale(seconds, time.Second, tick)
		count := whole + nanos/int64(tick)
		return ok && count >= whole && set(i, count)
	}
}

func convertTimes(c *Call, v *vector.Vector) (*vector.Vector, func(int) bool) {
	out := c.result()
	if v.Type.ID() == arrow.TIMESTAMP && c.Type.ID() != arrow.TIMESTAMP {
		set, moment := momentSetter(out), clock(v.Type)
		return out, func(i int) bool { return set(i, moment(v.Int(i))) }
	}
	set, from, to := intSetter(out), vector.Tick(v.Type), vector.Tick(c.Type)
	return out, func(i int) bool {
		count, ok := rescale(v.Int(i), from, to)
		return ok && set(i, count)
	}
}

func timeFormatter(v *vector.Vector) func(dst []byte, row int) []byte {
	layout, zoneLayout := "2006-01-02T15:04:05", ""
	switch t := v.Type.(type) {
	case *arrow.DurationType:
		return func(dst []byte, i int) []byte {
			return append(append(dst, show(v.As(arrow.PrimitiveTypes.Int64), i)+" "...), t.Unit.String()...)
		}
	case *arrow.Date32Type, *arrow.Date64Type:
		layout = time.DateOnly
	case *arrow.Time32Type, *arrow.Time64Type:
		layout = time.TimeOnly
	case *arrow.TimestampType:
		if t.TimeZone != "" {
			zoneLayout = "Z07:00"
		}
	}
	// A fraction takes three, six or nine digits.
	layouts := [...]string{layout + zoneLayout, layout + ".000" + zoneLayout, layout + ".000000" + zoneLayout, layout + ".000000000" + zoneLayout}
	moment := clock(v.Type)
	return func(dst []byte, i int) []byte {
		at := moment(v.Int(i))
		if layout == time.DateOnly {
			return at.AppendFormat(dst, layout)
		}
		return at.AppendFormat(dst, layouts[CoarsestUnit(int64(at.Nanosecond()))])
	}
}

// CoarsestUnit returns the coarsest unit that divides a number of nanoseconds.
func CoarsestUnit(nanos int64) arrow.TimeUnit {
	unit := arrow.Second
	for nanos%int64(unit.Multiplier()) != 0 {
		unit++
	}
	return unit
}

func timeParser(out *vector.Vector) func(row int, text string) bool {
	if out.Type.ID() == arrow.DURATION {
		set := intSetter(out)
		return func(i int, text string) bool {
			length, ok := ParseInterval(text)
			return ok && set(i, int64(length/vector.Tick(out.Type)))
		}
	}
	set, parse := momentSetter(out), literal.ParseInstant
	if vector.FamilyOf(out.Type) == vector.Times {
		parse = literal.ParseTime
	}
	return func(i int, text string) bool {
		instant, ok := parse(text)
		return ok && set(i, instant.Time)
	}
}

var (
	intervalPart  = regexp.MustCompile(`^\s*([+-]?\d{1,20}(?:\.\d{1,20})?)\s*([a-z]+)`)
	intervalUnits = map[string]time.Duration{
		"week": 7 * vector.Day, "day": vector.Day, "hour": time.Hour, "minute": time.Minute, "second": time.Second,
		"millisecond": time.Millisecond, "microsecond": time.Microsecond, "nanosecond": time.Nanosecond,
		"s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "ns": time.Nanosecond,
	}
)

// ParseInterval reads a fixed length of time, such as "1 day 12 hours".
func ParseInterval(text string) (time.Duration, bool) {
	total := new(big.Rat)
	for text = strings.ToLower(strings.TrimSpace(text)); ; {
		part := intervalPart.FindStringSubmatch(text)
		if part == nil {
			return 0, false
		}
		unit := max(intervalUnits[part[2]], intervalUnits[strings.TrimSuffix(part[2], "s")])
		count, ok := new(big.Rat).SetString(part[1])
		if unit == 0 || !ok {
			return 0, false
		}
		total.Add(total, count.Mul(count, big.NewRat(int64(unit), 1)))
		if text = text[len(part[0]):]; text == "" {
			return time.Duration(total.Num().Int64()), total.IsInt() && total.Num().IsInt64()
		}
	}
}

// DateParts are the fields that date_part can take from a date or a timestamp.
var DateParts = map[string]func(time.Time) int{
	"year": time.Time.Year, "day": time.Time.Day, "doy": time.Time.YearDay,
	"hour": time.Time.Hour, "minute": time.Time.Minute, "second": time.Time.Second,
	"month":   func(t time.Time) int { return int(t.Month()) },
	"quarter": func(t time.Time) int { return (int(t.Month()) + 2) / 3 },
	"week":    func(t time.Time) int { _, week := t.ISOWeek(); return week },
	"dow":     func(t time.Time) int { return int(t.Weekday()) },
}

// DatePart returns the kernel that takes one of [DateParts], in its argument's zone.
func DatePart(part func(time.Time) int) Func {
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		out, moment := c.result(), clock(args[0].Type)
		for i := range out.Ints {
			out.Ints[i] = int64(part(moment(args[0].Int(i))))
		}
		return out, nil
	}
}

// DatePeriods give the start of the period that holds a moment, in that moment's zone.
var DatePeriods = map[string]func(time.Time) time.Time{
	"year":    func(t time.Time) time.Time { return midnight(t, time.January, 1) },
	"quarter": func(t time.Time) time.Time { return midnight(t, t.Month()-(t.Month()-1)%3, 1) },
	"month":   func(t time.Time) time.Time { return midnight(t, t.Month(), 1) },
	"week":    func(t time.Time) time.Time { return midnight(t, t.Month(), t.Day()-(int(t.Weekday())+6)%7) },
	"day":     func(t time.Time) time.Time { return midnight(t, t.Month(), t.Day()) },
	// An hour comes twice when clocks are put back, so these go back from the moment instead of naming a time of day.
	"hour":   func(t time.Time) time.Time { return secondsBefore(t, t.Minute()*60+t.Second()) },
	"minute": func(t time.Time) time.Time { return secondsBefore(t, t.Second()) },
	"second": func(t time.Time) time.Time { return secondsBefore(t, 0) },
}

// midnight returns the first moment of a day in t's year and zone.
func midnight(t time.Time, month time.Month, day int) time.Time {
	start := time.Date(t.Year(), month, day, 0, 0, 0, 0, t.Location())
	if start.Hour() > 12 { // Clocks skipped that midnight, and this is the evening before.
		_, start = start.ZoneBounds()
	}
	return start
}

func secondsBefore(t time.Time, seconds int) time.Time {
	return time.Unix(t.Unix()-int64(seconds), 0).In(t.Location())
}

// DateTrunc returns the kernel that goes to the start of one of [DatePeriods].
func DateTrunc(start func(time.Time) time.Time) Func {
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		out, moment := c.result(), clock(args[0].Type)
		set := momentSetter(out)
		return out, c.each(func(i int) error {
			if !set(i, start(moment(args[0].Int(i)))) {
				return fmt.Errorf("the period of %s starts before the range of its type", show(args[0], i))
			}
			return nil
		})
	}
}
