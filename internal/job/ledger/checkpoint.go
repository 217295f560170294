package ledger

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
)

// Span is the input rows [First, End) of a shard, counted from its start.
type Span struct{ First, End int64 }

const spanFormat = "%d-%d.json"

func checkpointsDir(name ReceiptName) string { return checkpointsRoot + "/" + name.String() }

// PutCheckpoint records that the output of a span is saved. Only clean-up removes checkpoints.
func PutCheckpoint[C any](ctx context.Context, s *Stage, name ReceiptName, span Span, checkpoint C) error {
	_, err := create(ctx, s.store, checkpointsDir(name)+"/"+fmt.Sprintf(spanFormat, span.First, span.End), checkpoint)
	return err
}

// Checkpoints returns the usable checkpoints that reach furthest from row 0 without a gap, and that row.
// Overlapping attempts cut at different rows, so there may be several paths.
func Checkpoints[C any](ctx context.Context, s *Stage, name ReceiptName, usable func(C) (bool, error)) ([]C, int64, error) {
	infos, err := s.store.List(ctx, checkpointsDir(name))
	if err != nil {
		return nil, 0, err
	}
	type candidate struct {
		Span
		key string
	}
	var candidates []candidate
	for _, info := range infos {
		c := candidate{key: info.Key}
		if _, err := fmt.Sscanf(path.Base(info.Key), spanFormat, &c.First, &c.End); err == nil {
			candidates = append(candidates, c)
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.First, b.First) })

	paths, furthest := map[int64][]C{0: nil}, int64(0)
	for _, c := range candidates {
		before, reachable := paths[c.First]
		if _, reached := paths[c.End]; !reachable || reached {
			continue
		}
		checkpoint, err := get[C](ctx, s.store, c.key)
		if Lost(err) {
			continue
		} else if err != nil {
			return nil, 0, err
		}
		if ok, err := usable(checkpoint); err != nil {
			return nil, 0, err
		} else if ok {
			paths[c.End] = append(slices.Clip(before), checkpoint)
			furthest = max(furthest, c.End)
		}
	}
	return paths[furthest], furthest, nil
}
