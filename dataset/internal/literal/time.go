package literal

import (
	"math"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
)

// Instant is an ISO 8601 date, with or without a time and a UTC offset.
type Instant struct {
	time.Time
	HasTime, HasOffset bool
}

// ParseInstant accepts a space or a T before the time, and the offsets Z, +01, +0100 and +01:00.
func ParseInstant(text string) (Instant, bool) {
	const dateLength = len(time.DateOnly)
	if len(text) < dateLength || text[4] != '-' || !fitsNanoseconds(text) {
		return Instant{}, false
	}
	layout, instant := time.DateOnly, Instant{HasTime: len(text) > dateLength}
	if instant.HasTime {
		if separator := text[dateLength]; separator != ' ' && separator != 'T' {
			return Instant{}, false
		}
		clock, offset := text[dateLength+1:], ""
		if i := strings.IndexAny(clock, "Z+-"); i >= 0 {
			clock, offset = clock[:i], clock[i:]
		}
		layout += text[dateLength:dateLength+1] + clockLayout(clock)
		if instant.HasOffset = offset != ""; instant.HasOffset {
			switch len(offset) {
			case len("+01"):
				layout += "Z07"
			case len("+0100"):
				layout += "Z0700"
			default:
				layout += "Z07:00"
			}
		}
	}
	var err error
	instant.Time, err = time.Parse(layout, text)
	return instant, err == nil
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
		return convert(instant.Time), ok && isMidnight && !instant.HasOffset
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
		return arrow.Timestamp(ticks), ok && exact
	}
}

func timeOfDay[T arrow.Time32 | arrow.Time64](unit arrow.TimeUnit) func(string) (T, bool) {
	return func(text string) (T, bool) {
		clock, err := time.Parse(clockLayout(text), text)
		ticks, exact := inUnit(int64(clock.Hour()*3600+clock.Minute()*60+clock.Second()), clock.Nanosecond(), unit)
		return T(ticks), err == nil && exact && fitsNanoseconds(text)
	}
}

func inUnit(seconds int64, nanoseconds int, unit arrow.TimeUnit) (ticks int64, exact bool) {
	tick := int64(unit.Multiplier())
	perSecond := int64(time.Second) / tick
	limit := math.MaxInt64 / perSecond
	return seconds*perSecond + int64(nanoseconds)/tick, int64(nanoseconds)%tick == 0 && seconds < limit && seconds >= -limit
}
