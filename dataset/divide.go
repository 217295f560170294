package dataset

import (
	"cmp"
	"context"
	"math"
	"math/bits"
	"slices"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const (
	maxRanges = 4_000_000
	// rangesPerShard lets NumShards balance shards that span several files.
	rangesPerShard = 4
)

// inputKey identifies an input's content, apart from a fragment's deletions.
type inputKey struct {
	uri   string
	id    uint64
	stamp string
}

func (in input) key() inputKey { return inputKey{in.URI, in.ID, in.Stamp} }

// divide cuts the units that can be cut anywhere into ranges that suit the options, leaving a kept shard's ranges whole.
func (p *planner) divide(ctx context.Context, units []unit) ([]unit, error) {
	kept := map[inputKey][]format.Span{}
	for _, shard := range p.Keep {
		for _, piece := range shard.data.Pieces {
			kept[piece.key()] = append(kept[piece.key()], piece.extent())
		}
	}
	total := totalOf(units)
	divided := make([]unit, 0, len(units))
	for _, u := range units {
		if !u.file.Divisible || u.End == 0 {
			divided = append(divided, u)
			continue
		}
		count := p.rangesWanted(u, total)
		if float64(len(divided))+count > maxRanges {
			return nil, failure.Invalid.Errorf("the shard options would make more than %d ranges: raise the target size", maxRanges)
		}
		spans := splitAround(u.End, count, kept[u.file.key()])
		rows, err := p.rowsOf(ctx, u, spans)
		if err != nil {
			return nil, err
		}
		for i, span := range spans {
			part := format.Part{Span: span, Rows: rows[i], Bytes: scale(u.Bytes, span.End, u.End) - scale(u.Bytes, span.Start, u.End)}
			load := float64(part.Rows)
			if part.Rows == format.Unknown {
				load = u.load * float64(span.End-span.Start) / float64(u.End)
			}
			divided = append(divided, unit{Part: part, file: u.file, load: load, isPartial: p.origin.table != nil && len(spans) > 1})
		}
	}
	return divided, nil
}

func (p *planner) rangesWanted(u unit, total size) float64 {
	if p.origin.table != nil {
		// Going by physical rows keeps the boundaries where they are when rows are deleted.
		return max(1, ratio(float64(u.End), p.TargetRows))
	}
	limit := p.limit(total)
	count := max(ratio(float64(u.Bytes), limit.bytes), ratio(u.load, p.TargetRows))
	if p.NumShards > 1 {
		count = max(count, ratio(float64(u.Bytes)*float64(p.NumShards)*rangesPerShard, total.bytes))
	}
	return max(1, min(count, math.Floor(u.load)))
}

// ratio returns how many times target goes into amount, rounded up, or 0 if there is no target.
func ratio(amount float64, target int64) float64 {
	if target == 0 {
		return 0
	}
	return math.Ceil(amount / float64(target))
}

// scale returns value × numerator ÷ denominator, for a fraction of at most 1, without overflow.
func scale(value, numerator, denominator int64) int64 {
	high, low := bits.Mul64(uint64(value), uint64(numerator))
	quotient, _ := bits.Div64(high, low, uint64(denominator))
	return int64(quotient)
}

// splitAround covers [0, length) with the kept spans and, between them, even spans of at most a count-th of the length.
func splitAround(length int64, count float64, kept []format.Span) []format.Span {
	var spans []format.Span
	var position int64
	fill := func(end int64) {
		start, gap := position, end-position
		n := min(gap, int64(math.Ceil(float64(gap)/float64(length)*count)))
		for i := range n {
			spans = append(spans, format.Span{Start: start + scale(gap, i, n), End: start + scale(gap, i+1, n)})
		}
	}
	slices.SortFunc(kept, func(a, b format.Span) int { return cmp.Compare(a.Start, b.Start) })
	for _, span := range kept {
		if span.Start >= position && span.End > span.Start && span.End <= length {
			fill(span.Start)
			spans, position = append(spans, span), span.End
		}
	}
	fill(length)
	return spans
}

// rowsOf counts the live rows in each of a divisible unit's spans.
func (p *planner) rowsOf(ctx context.Context, u unit, spans []format.Span) ([]int64, error) {
	switch {
	case len(spans) == 1, u.Rows == format.Unknown:
		return slices.Repeat([]int64{u.Rows}, len(spans)), nil
	case u.Rows < u.End:
		return p.origin.table.LiveRows(ctx, u.file.ID, spans)
	}
	rows := make([]int64, len(spans))
	for i, span := range spans {
		rows[i] = span.End - span.Start
	}
	return rows, nil
}
