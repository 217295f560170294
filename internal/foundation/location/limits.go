package location

import (
	"cmp"
	"math"
)

// DefaultPartBytes is the size of an upload's parts, unless another is set.
const DefaultPartBytes = 5 << 20

// PartLimits are a provider's published limits on one upload.
type PartLimits struct {
	MinBytes, MaxBytes int64
	MaxParts           int64 // 0 when there is no limit
}

// LimitsOf returns the limits of the store at uri.
func LimitsOf(uri string) PartLimits {
	l, _ := Parse(uri)
	switch l.Scheme {
	case S3:
		return PartLimits{5 << 20, 5 << 30, 10_000}
	case GCS:
		return PartLimits{256 << 10, 5 << 30, 0}
	case Azure:
		return PartLimits{1, 4000 << 20, 50_000}
	}
	return PartLimits{1, math.MaxInt64, 0}
}

// MaxObjectBytes returns the largest object that can be written at uri in parts of this size
// (0 for the default), or [math.MaxInt64] when the number of parts is not limited.
func MaxObjectBytes(uri string, partBytes int64) int64 {
	limits := LimitsOf(uri)
	if limits.MaxParts == 0 {
		return math.MaxInt64
	}
	return limits.MaxParts * min(cmp.Or(max(partBytes, 0), DefaultPartBytes), limits.MaxBytes)
}
