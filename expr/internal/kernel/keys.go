package kernel

import (
	"encoding/hex"
	"hash"
	"regexp"

	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

// Digest returns the kernel that spells a hash of bytes in lower-case hexadecimal.
func Digest(newHash func() hash.Hash) Func {
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		digest := newHash()
		var sum []byte
		return c.Build(c.Type, c.Len, c.Len*2*digest.Size(), func(dst []byte, i int) []byte {
			if !c.Rows.Has(i) {
				return dst
			}
			digest.Reset()
			digest.Write(args[0].Bytes(i))
			sum = digest.Sum(sum[:0])
			return hex.AppendEncode(dst, sum)
		}), nil
	}
}

// Extract returns the kernel that gives a group of a pattern's first match, or null.
func Extract(pattern *regexp.Regexp, group int) Func {
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		found := vector.None(c.Len)
		out := c.slice(args[0], func(text []byte, i int) (start, end int) {
			spans := pattern.FindSubmatchIndex(text)
			if spans == nil || spans[2*group] < 0 {
				return 0, 0
			}
			found.Set(i)
			return spans[2*group], spans[2*group+1]
		})
		out.Valid = found
		return out, nil
	}
}
