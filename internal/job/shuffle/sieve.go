package shuffle

import (
	"context"
	"math/bits"

	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// Sieve has bits for each of a few keys, which spares most of a large table's keys the shuffle. Nil passes all.
type Sieve []uint64

// NewSieve takes in the keys of the files' first parts. It returns nil if they are more than maxKeys.
func NewSieve(ctx context.Context, store storage.Store, files []File, parts int, maxKeys int64) (Sieve, error) {
	keys := Count(files, 0, parts)
	if keys > maxKeys {
		return nil, nil
	}
	s := make(Sieve, 1<<bits.Len64(uint64(keys/4))) // 16 bits or more for each key
	return s, Read(ctx, store, files, 0, parts, func(record Record) error {
		word, mask := s.place(record.Key)
		*word |= mask
		return nil
	})
}

func (s Sieve) place(key rowkey.Key) (word *uint64, mask uint64) {
	return &s[key.Low&uint64(len(s)-1)], 1<<(key.High&63) | 1<<(key.High>>6&63) | 1<<(key.High>>12&63)
}

// MayHave is false only for a key that was not taken in.
func (s Sieve) MayHave(key rowkey.Key) bool {
	if s == nil {
		return true
	}
	word, mask := s.place(key)
	return *word&mask == mask
}
