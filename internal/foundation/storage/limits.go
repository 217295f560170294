package storage

import "github.com/lanceflow/lanceflow/internal/foundation/location"

// DefaultConcurrency is how many parts are in flight, unless [WriteOptions] says otherwise.
const DefaultConcurrency = 32

func (o WriteOptions) withDefaults() WriteOptions {
	if o.PartBytes <= 0 {
		o.PartBytes = location.DefaultPartBytes
	}
	if o.Concurrency <= 0 {
		o.Concurrency = DefaultConcurrency
	}
	return o
}

// SizedFor returns options with which an object of up to size bytes fits the part limit at uri.
// When parts must grow, fewer go at once, so that the upload holds about as much memory as before.
func (o WriteOptions) SizedFor(uri string, size int64) WriteOptions {
	if size <= location.MaxObjectBytes(uri, o.PartBytes) {
		return o
	}
	const mebibyte = 1 << 20
	o, limits := o.withDefaults(), location.LimitsOf(uri)
	part := min((size/limits.MaxParts/mebibyte+1)*mebibyte, limits.MaxBytes)
	o.PartBytes, o.Concurrency = part, int(max(1, int64(o.Concurrency)*o.PartBytes/part))
	return o
}
