package dataset

import (
	"context"
	"errors"
	"maps"
	"math"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// This file reads text to its end, to check and widen what its samples suggested.

const (
	wholeSample = math.MaxInt64
	// smallText is the most that is worth reading on a mere suspicion.
	smallText = 256 << 20
)

// IsWrongGuess reports an error of text that belies its sample. A plan with [ScanOptions.CheckGuesses] gets past it.
func IsWrongGuess(err error) bool {
	_, is := errors.AsType[*format.WrongGuess](err)
	return is
}

// IsSmallText reports whether [ScanOptions.CheckGuesses] applies, and would take seconds at most.
func (d *Dataset) IsSmallText() bool {
	var size int64
	for _, m := range d.members {
		size += m.Size
	}
	return d.origin.format.isText() && size <= smallText
}

// MayGuessWrong reports whether the source is text that planning has only sampled.
func (s *Source) MayGuessWrong() bool { return s.data.Format.isText() && !s.data.Checked }

// lessons are what wrong guesses have taught a scanner.
type lessons struct {
	// samples has the sizes of those that must be larger, by the file's URI.
	samples map[string]int64
	// asText are places in the rows that only a string can hold.
	asText []string
}

// learn reports false if there is nothing left to try. Under a limit on rows, samples grow by steps, so as to stay near it.
func (l *lessons) learn(wrong []*format.WrongGuess, surveys []*survey, isLimited bool) (isNew bool) {
	isWrong := map[string]bool{}
	for _, guess := range wrong {
		isWrong[guess.URI] = true
	}
	for _, file := range surveys {
		if isWrong[file.URI] && !file.IsWhole {
			size := int64(wholeSample)
			if isLimited {
				size = 2 * max(l.samples[file.URI], largeSampleBytes)
			}
			l.samples[file.URI], isNew = size, true
		}
	}
	if isNew {
		return true
	}
	for _, guess := range wrong {
		if guess.Path != "" && !slices.Contains(l.asText, guess.Path) {
			l.asText, isNew = append(l.asText, guess.Path), true
		}
	}
	return isNew
}

// checkedPlan plans again until all the rows fit. Text that fits its samples gets the plan that it would get anyway.
func (s *Scanner) checkedPlan(ctx context.Context, options ShardOptions) (*Plan, error) {
	s = &Scanner{dataset: s.dataset, options: s.options, lessons: lessons{samples: map[string]int64{}}}
	for hasSeenAll := false; ; {
		var wrong []*format.WrongGuess
		plan, surveys, err := s.plan(ctx, options)
		if err == nil {
			wrong, err = plan.findWrongGuesses(ctx, options)
		}
		if guess, ok := errors.AsType[*format.WrongGuess](err); ok {
			wrong = append(wrong, guess)
		} else if failure.Invalid.Is(err) && !hasSeenAll && s.dataset.origin.format == JSONL && s.dataset.IsSmallText() {
			// A column or a field that the scan names may be a key that comes late.
			for _, m := range s.dataset.members {
				s.lessons.samples[m.URI], hasSeenAll = wholeSample, true
			}
			continue
		} else if err != nil {
			return nil, err
		}
		if len(wrong) == 0 {
			plan.Source.data.Checked = true
			return plan, nil
		} else if !s.lessons.learn(wrong, surveys, s.options.MaxRows > 0) {
			return nil, wrong[0].Explained
		}
	}
}

// findWrongGuesses reads each piece up to its first fault. Other faults of the text are left to the shards, so that the rest can finish.
func (p *Plan) findWrongGuesses(ctx context.Context, options ShardOptions) ([]*format.WrongGuess, error) {
	isChecked := map[string]bool{}
	if last := options.KeptFrom; last != nil && last.data.Checked && maps.Equal(last.query.bases, p.Source.query.bases) {
		for _, shard := range options.Keep {
			isChecked[last.Key(shard)] = true
		}
	}
	var parts []Shard
	for _, shard := range p.Shards {
		if isChecked[p.Source.Key(shard)] {
			continue
		} else if shard.Limit() > 0 {
			parts = append(parts, shard)
			continue
		}
		for i := range shard.data.Pieces {
			parts = append(parts, Shard{shardData{Pieces: shard.data.Pieces[i : i+1]}})
		}
	}
	wrong := make([]*format.WrongGuess, len(parts))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(2*runtime.GOMAXPROCS(0), surveyConcurrency))
	for i, part := range parts {
		group.Go(func() error {
			err := p.Source.readThrough(ctx, part)
			if wrong[i], _ = errors.AsType[*format.WrongGuess](err); failure.BadInput.Is(err) {
				return nil
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(wrong, func(guess *format.WrongGuess) bool { return guess == nil }), err
}

func (s *Source) readThrough(ctx context.Context, shard Shard) error {
	const bufferBytes = 1 << 20
	reader, err := s.Read(ctx, shard, ReadOptions{BatchBytes: bufferBytes, ReadAheadBytes: bufferBytes, Allocator: arrowx.Pool})
	if err != nil {
		return err
	}
	defer reader.Close()
	for reader.Next() { //nolint:revive // only the error matters
	}
	return reader.Err()
}
