package table

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const (
	intervalKey  = "lance.auto_cleanup.interval"
	olderThanKey = "lance.auto_cleanup.older_than"
	retainKey    = "lance.auto_cleanup.retain_versions"
)

// CleanupPolicy is what the lance.auto_cleanup keys of a dataset's configuration say.
// A version is removed only if it is both older than OlderThan and not among the last Retain.
type CleanupPolicy struct {
	Interval  uint64
	OlderThan time.Duration
	Retain    int
}

// ParseCleanupPolicy returns nil if the configuration does not ask for clean-up.
func ParseCleanupPolicy(config map[string]string) (*CleanupPolicy, error) {
	invalid := func(key, want string) error {
		return failure.Invalid.Errorf("%s is %q, which is not %s", key, config[key], want)
	}
	var policy CleanupPolicy
	var err error
	interval, hasInterval := config[intervalKey]
	if policy.Interval, err = strconv.ParseUint(interval, 10, 64); hasInterval && err != nil {
		return nil, invalid(intervalKey, "a number of versions")
	}
	age, hasAge := config[olderThanKey]
	var ok bool
	if policy.OlderThan, ok = parseAge(age); hasAge && !ok {
		return nil, invalid(olderThanKey, "a duration such as 14days or 1h 30m")
	}
	retain, hasRetain := config[retainKey]
	if policy.Retain, err = strconv.Atoi(retain); hasRetain && (err != nil || policy.Retain < 1) {
		return nil, invalid(retainKey, "a positive number of versions")
	}
	if !hasInterval || !hasAge && !hasRetain {
		return nil, nil
	}
	return &policy, nil
}

// CleanupConfig returns the configuration that turns clean-up on.
func CleanupConfig(interval uint64, olderThan time.Duration) map[string]string {
	return map[string]string{intervalKey: strconv.FormatUint(interval, 10), olderThanKey: formatAge(olderThan)}
}

const day = 24 * time.Hour

// ageUnits are the units that official Lance accepts, whose months and years are averages.
var ageUnits = func() map[string]time.Duration {
	units := map[string]time.Duration{}
	for names, unit := range map[string]time.Duration{
		"ns nsec nanos":             time.Nanosecond,
		"us µs usec":                time.Microsecond,
		"ms msec millis":            time.Millisecond,
		"s sec secs second seconds": time.Second,
		"m min mins minute minutes": time.Minute,
		"h hr hrs hour hours":       time.Hour,
		"d day days":                day,
		"w wk wks week weeks":       7 * day,
		"M month months":            2_630_016 * time.Second,
		"y yr yrs year years":       31_557_600 * time.Second,
	} {
		for name := range strings.FieldsSeq(names) {
			units[name] = unit
		}
	}
	return units
}()

var agePart = regexp.MustCompile(`^\s*(\d+(?:\.\d+)?)\s*(\pL+)\s*`)

func parseAge(text string) (time.Duration, bool) {
	if text == "0" {
		return 0, true
	}
	var total float64
	for {
		part := agePart.FindStringSubmatch(text)
		if part == nil || ageUnits[part[2]] == 0 {
			return 0, false
		}
		count, _ := strconv.ParseFloat(part[1], 64)
		total += count * float64(ageUnits[part[2]])
		if text = text[len(part[0]):]; text == "" {
			return time.Duration(min(total, math.MaxInt64/2)), true
		}
	}
}

func formatAge(age time.Duration) string {
	var parts []string
	for _, name := range []string{"days", "h", "m", "s", "ms", "us", "ns"} {
		if unit := ageUnits[name]; age >= unit {
			parts, age = append(parts, fmt.Sprintf("%d%s", int64(age/unit), name)), age%unit
		}
	}
	if len(parts) == 0 {
		return "0s"
	}
	return strings.Join(parts, " ")
}
