package blobs

import (
	"context"
	"crypto/sha256"
)

// Equal reports, pair by pair, whether values have the same bytes. It reads only those of the same size.
// An external value equals nothing, since its file may be out of reach.
func Equal(ctx context.Context, locate Locator, a, b []Value) ([]bool, error) {
	for _, values := range [][]Value{a, b} {
		if err := Measure(ctx, locate, values); err != nil {
			return nil, err
		}
	}
	equal := make([]bool, len(a))
	var doubtful []int
	var sides [2][]Value
	for i, x := range a {
		switch y := b[i]; {
		case x.Kind == External || y.Kind == External || x.Size != y.Size || (x.Kind == Null) != (y.Kind == Null):
		case x.Size == 0 || x.Kind == FileRange && y.Kind == FileRange && x.Path == y.Path && x.Offset == y.Offset:
			equal[i] = true
		default:
			doubtful, sides[0], sides[1] = append(doubtful, i), append(sides[0], x), append(sides[1], y)
		}
	}
	streams := [2]*Stream{NewStream(ctx, locate, sides[0]), NewStream(ctx, locate, sides[1])}
	defer streams[0].Close()
	defer streams[1].Close()
	digest := sha256.New()
	for _, i := range doubtful {
		var sums [2][sha256.Size]byte
		for side, stream := range streams {
			digest.Reset()
			if err := stream.CopyNext(digest); err != nil {
				return nil, err
			}
			digest.Sum(sums[side][:0])
		}
		equal[i] = sums[0] == sums[1]
	}
	return equal, nil
}
