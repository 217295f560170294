package literal

import (
	"strings"
	"time"
	"unicode"

	"github.com/apache/arrow-go/v18/arrow"
)

// Instant is an ISO 8601 date, with or without a time and a UTC offset.
type Instant struct {
	time.Time
	HasTime, HasOffset bool
	// IsUnusual marks an hour alone, or an offset that is UTC, has seconds or follows a space.
	IsUnusual bool
	// IsRounded says that digits beyond nanoseconds were dropped.
	IsRounded bool
}

// offsetLayouts go by an offset's length.
var offsetLayouts = [...]string{1: "Z07", 3: "Z07", 5: "Z0700", 6: "Z07:00", 7: "Z070000", 9: "Z07:00:00", 10: ""}

// ParseInstant accepts a space or a T before the time, and offsets such as Z, UTC, +01, +0100 and +01:00.
// Without an offset, the result is in UTC.
func ParseInstant(text string) (Instant, bool) {
	const dateLength = len(time.DateOnly)
	if len(text) < dateLength || text[4] != '-' {
		return Instant{}, false
	}
	layout, instant := time.DateOnly, Instant{HasTime: len(text) > dateLength, IsRounded: !fitsNanoseconds(text)}
	if instant.HasTime {
		if separator := text[dateLength]; separator != ' ' && separator != 'T' {
			return Instant{}, false
		}
		clock, offset := text[dateLength+1:], ""
		if i := strings.IndexAny(clock, "ZU+-"); i >= 0 {
			clock, offset = clock[:i], clock[i:]
		}
		if trimmed := strings.TrimRightFunc(clock, unicode.IsSpace); trimmed != clock || offset == "UTC" {
			clock, offset = trimmed, strings.Replace(offset, "UTC", "Z", 1)
			text, instant.IsUnusual = text[:dateLength+1]+clock+offset, true
		}
		timeLayout := clockLayout(clock)
		if len(clock) == len("15") {
			timeLayout, instant.IsUnusual = "15", true
		}
		layout += text[dateLength:dateLength+1] + timeLayout + offsetLayouts[min(len(offset), len(offsetLayouts)-1)]
		instant.HasOffset, instant.IsUnusual = offset != "", instant.IsUnusual || len(offset) > len("+01:00")
	}
	var err error
	instant.Time, err = time.Parse(layout, text)
	return instant, err == nil
}

// ParseTime reads a time of day, perhaps with an offset, as an instant of the first day of 1970.
func ParseTime(text string) (Instant, bool) {
	instant, ok := ParseInstant("1970-01-01T" + text)
	return instant, ok && strings.IndexByte(text[:min(len(text), len("15:"))], ':') > 0
}

func clockLayout(clock string) string {
	if strings.Count(clock, ":") == 1 {
		return "15:04"
	}
	return time.TimeOnly
}

// fitsNanoseconds refuses the digits that time.Parse would drop.
func fitsNanoseconds(text string) bool {
	point := strings.IndexAny(text, ".,")
	if point < 0 {
		return true
	}
	fraction := text[point+1:]
	fraction = fraction[:len(fraction)-len(strings.TrimLeft(fraction, "0123456789"))]
	return len(strings.TrimRight(fraction, "0")) <= 9
}

func date[T any](convert func(time.Time) T) func(string) (T, bool) {
	return func(text string) (T, bool) {
		instant, ok := ParseInstant(text)
		isMidnight := instant.Equal(instant.Truncate(24 * time.Hour))
		return convert(instant.Time), ok && isMidnight && !instant.HasOffset && !instant.IsRounded
	}
}

// timestamp takes text without an offset only where that cannot be mistaken: in no zone, or in UTC.
// Likewise a type without a zone takes no offset but zero.
func timestamp(dataType *arrow.TimestampType) func(string) (arrow.Timestamp, bool) {
	isUTC := strings.EqualFold(dataType.TimeZone, "UTC") || dataType.TimeZone == "+00:00" || dataType.TimeZone == "Etc/UTC"
	return func(text string) (arrow.Timestamp, bool) {
		instant, ok := ParseInstant(text)
		if _, offset := instant.Zone(); dataType.TimeZone == "" {
			ok = ok && offset == 0
		} else {
			ok = ok && (instant.HasOffset || isUTC)
		}
		ticks, exact := inUnit(instant.Unix(), instant.Nanosecond(), dataType.Unit)
		// Only nanoseconds can overflow in a year of four digits.
		isInRange := dataType.Unit != arrow.Nanosecond || time.Unix(0, ticks).Equal(instant.Time)
		return arrow.Timestamp(ticks), ok && exact && isInRange && !instant.IsRounded
	}
}

func timeOfDay[T arrow.Time32 | arrow.Time64](unit arrow.TimeUnit) func(string) (T, bool) {
	return func(text string) (T, bool) {
		clock, err := time.Parse(clockLayout(text), text)
		ticks, exact := inUnit(int64(clock.Hour()*3600+clock.Minute()*60+clock.Second()), clock.Nanosecond(), unit)
		return T(ticks), err == nil && exact && fitsNanoseconds(text)
	}
}

// duration takes a count of the unit, or a length such as 1m30s.
func duration(unit arrow.TimeUnit) func(string) (arrow.Duration, bool) {
	return func(text string) (arrow.Duration, bool) {
		if count, ok := Signed[arrow.Duration](text); ok {
			return count, true
		}
		length, err := time.ParseDuration(text)
		return arrow.Duration(length / unit.Multiplier()), err == nil && length%unit.Multiplier() == 0
	}
}

func inUnit(seconds int64, nanoseconds int, unit arrow.TimeUnit) (ticks int64, exact bool) {
	tick := int64(unit.Multiplier())
	return seconds*(int64(time.Second)/tick) + int64(nanoseconds)/tick, int64(nanoseconds)%tick == 0
}
