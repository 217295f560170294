package dataset

import (
	"context"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/dataset/internal/webdataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const (
	surveyConcurrency = 32
	// Text types are inferred from the start of every file. After the first files, a smaller sample keeps planning quick.
	largeSampleBytes, smallSampleBytes = 1 << 20, 64 << 10
	largeSamples                       = 64
)

// survey is what an input's footer, or a sample of its text, shows.
type survey struct {
	input
	format.Layout
	hasRowGroups bool
	bounds       []groupBounds // of the filter's columns, for each row group
}

func (f *opened) survey(ctx context.Context, options format.SurveyOptions, filterColumns []string) (*survey, error) {
	layout, err := f.Survey(ctx, options)
	if err != nil {
		return nil, f.explain(ctx, err)
	}
	s := &survey{input: f.input, Layout: layout}
	statistics, ok := f.File.(format.Statistics)
	if s.hasRowGroups = ok; !ok || len(filterColumns) == 0 {
		return s, nil
	}
	s.bounds = make([]groupBounds, len(layout.Parts))
	for group := range s.bounds {
		s.bounds[group] = groupBounds{}
		for _, name := range filterColumns {
			if fields, ok := layout.Schema.FieldsByName(name); ok {
				s.bounds[group].collect(statistics, group, []string{name}, fields[0].Type)
			}
		}
	}
	return s, nil
}

// survey opens a member, whose position among the surveyed ones is index, and closes it again.
func (s *Scanner) survey(ctx context.Context, m member, index int, estimateRows bool) (*survey, error) {
	d := s.dataset
	if d.origin.format == Files {
		return surveyFile(m), nil
	}
	file, err := d.origin.open(ctx, m.input)
	if err != nil {
		return nil, err
	}
	defer file.close()
	options := format.SurveyOptions{SampleBytes: smallSampleBytes, EstimateRows: estimateRows}
	if d.origin.declared == nil {
		needs := s.selection().needs()
		options.Infer = func(column string) format.Inference {
			if !needs(column) {
				return format.InferNothing
			}
			return d.inference(column)
		}
		if d.origin.format == WebDataset {
			options.SampleBytes = webdataset.SampleBytes(len(d.members), d.origin.locator.IsLocal(m.URI))
		} else if index < largeSamples {
			options.SampleBytes = largeSampleBytes
		}
	}
	options.SampleBytes = max(options.SampleBytes, s.lessons.samples[m.URI])
	result, err := file.survey(ctx, options, s.selection().filterColumns())
	if err == nil && m.rows != format.Unknown && countRows(result.Parts) != m.rows {
		err = failure.BadInput.Errorf("%s has %d rows, but its manifest says %d", file.name, countRows(result.Parts), m.rows)
	}
	return result, err
}

func countRows(parts []format.Part) (rows int64) {
	for _, part := range parts {
		rows = addRows(rows, part.Rows)
	}
	return rows
}

func addRows(a, b int64) int64 {
	if a == format.Unknown || b == format.Unknown {
		return format.Unknown
	}
	return a + b
}

// surveyAll reports the error of the first member that has one, however the goroutines ran.
func (s *Scanner) surveyAll(ctx context.Context, members []member, estimateRows bool, progress func(done, total int)) ([]*survey, error) {
	if s.dataset.origin.format == Files {
		return surveyFiles(members), nil
	}
	var (
		surveys = make([]*survey, len(members))
		group   errgroup.Group

		mu       sync.Mutex
		schemas  = map[string]*arrow.Schema{}
		done     int
		firstErr error
		failedAt int
	)
	record := func(i int, result *survey, err error) {
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			if firstErr == nil || i < failedAt {
				firstErr, failedAt = err, i
			}
			return
		}
		// Equal schemas are kept once. The first file's stays its own, for its metadata is the dataset's.
		if shared := schemas[result.Schema.Fingerprint()]; shared == nil {
			schemas[result.Schema.Fingerprint()] = result.Schema
		} else if i > 0 && shared.Equal(result.Schema) {
			result.Schema = shared
		}
		surveys[i] = result
		if done++; progress != nil {
			progress(done, len(members))
		}
	}
	hasFailed := func() bool {
		mu.Lock()
		defer mu.Unlock()
		return firstErr != nil
	}
	group.SetLimit(surveyConcurrency)
	for i := 0; i < len(members) && !hasFailed() && ctx.Err() == nil; i++ {
		group.Go(func() error {
			result, err := s.survey(ctx, members[i], i, estimateRows)
			record(i, result, err)
			return nil
		})
	}
	_ = group.Wait() // errors are recorded
	if firstErr == nil {
		firstErr = ctx.Err()
	}
	return surveys, firstErr
}
