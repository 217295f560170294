package storage

import "math"

// The values that zero selects in [WriteOptions].
const (
	DefaultPartBytes   = 5 << 20
	DefaultConcurrency = 32
)

func (o WriteOptions) withDefaults() WriteOptions {
	if o.PartBytes <= 0 {
		o.PartBytes = DefaultPartBytes
	}
	if o.Concurrency <= 0 {
		o.Concurrency = DefaultConcurrency
	}
	return o
}

// partLimits are a provider's published limits on one upload.
type partLimits struct {
	minBytes, maxBytes int64
	maxParts           int64 // 0 when there is no limit
}

func limitsOf(uri string) partLimits {
	l, _ := parse(uri)
	switch l.scheme {
	case schemeS3:
		return partLimits{5 << 20, 5 << 30, 10_000}
	case schemeGCS:
		return partLimits{256 << 10, 5 << 30, 0}
	case schemeAzure:
		return partLimits{1, 4000 << 20, 50_000}
	}
	return partLimits{1, math.MaxInt64, 0}
}

// MinPartBytes returns the smallest part size that the store at uri accepts. It is pure.
func MinPartBytes(uri string) int64 { return limitsOf(uri).minBytes }

// MaxPartBytes returns the largest part size that the store at uri accepts. It is pure.
func MaxPartBytes(uri string) int64 { return limitsOf(uri).maxBytes }

// MaxObjectBytes returns the largest object that can be written at uri in parts of this size
// (0 for the default), or [math.MaxInt64] when the number of parts is not limited. It is pure.
func MaxObjectBytes(uri string, partBytes int64) int64 {
	limits := limitsOf(uri)
	if limits.maxParts == 0 {
		return math.MaxInt64
	}
	return limits.maxParts * min(WriteOptions{PartBytes: partBytes}.withDefaults().PartBytes, limits.maxBytes)
}

// SizedFor returns options with which an object of up to size bytes fits the part limit at uri.
// When parts must grow, fewer go at once, so that the upload holds about as much memory as before.
func (o WriteOptions) SizedFor(uri string, size int64) WriteOptions {
	if size <= MaxObjectBytes(uri, o.PartBytes) {
		return o
	}
	const mebibyte = 1 << 20
	o, limits := o.withDefaults(), limitsOf(uri)
	part := min((size/limits.maxParts/mebibyte+1)*mebibyte, limits.maxBytes)
	o.PartBytes, o.Concurrency = part, int(max(1, int64(o.Concurrency)*o.PartBytes/part))
	return o
}
