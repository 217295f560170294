package dataset

import (
	"context"
	"fmt"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/dataset/internal/webdataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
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
		options.Infer = func(column string) bool { return needs(column) && indexOf(d.partitions, column) < 0 }
		if d.origin.format == WebDataset {
			options.SampleBytes = webdataset.SampleBytes(len(d.members), d.origin.locator.IsLocal(m.URI))
		} else if index < largeSamples {
			options.SampleBytes = largeSampleBytes
		}
	}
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

// unify returns the columns of all the surveyed files in order of appearance, each in the narrowest type that holds
// every file's values. A column that the scan does not need cannot clash.
func (s *Scanner) unify(surveys []*survey) (*arrow.Schema, error) {
	var (
		d, needs = s.dataset, s.selection().needs()
		fields   []arrow.Field
		position = map[string]int{}
		distinct []*survey
		isSeen   = map[*arrow.Schema]bool{}
	)
	if d.earlier != nil {
		for i, field := range d.earlier.Fields() {
			field.Nullable = true
			position[field.Name], fields = i, append(fields, field)
		}
	}
	earlier := len(fields)
	for _, file := range surveys {
		if isSeen[file.Schema] {
			continue
		}
		isSeen[file.Schema] = true
		for i := range fields {
			fields[i].Nullable = fields[i].Nullable || !file.Schema.HasField(fields[i].Name)
		}
		for _, field := range file.Schema.Fields() {
			isUsed := needs(field.Name) && indexOf(d.partitions, field.Name) < 0
			if isUsed && len(file.Schema.FieldIndices(field.Name)) > 1 {
				return nil, failure.BadInput.Errorf("%s: %w", file.URI, format.Duplicate(field.Name))
			}
			i, isKnown := position[field.Name]
			if !isKnown {
				field.Nullable = field.Nullable || len(distinct) > 0
				position[field.Name], fields = len(fields), append(fields, field)
			} else if isUsed && i < earlier && d.earlier.Field(i).Type.ID() != arrow.NULL {
				if err := d.origin.format.checkEarlier(fields[i], file, field); err != nil {
					return nil, err
				}
			} else if isUsed {
				unified, ok := decoders[d.origin.format].unify(fields[i].Type, field.Type)
				if _, _, clash := arrowx.TensorClash(fields[i], field); clash || !ok {
					return nil, d.origin.format.clash(distinct, file, field)
				}
				fields[i].Type, fields[i].Nullable = unified, fields[i].Nullable || field.Nullable
			}
		}
		distinct = append(distinct, file)
	}
	for i, field := range fields {
		if wanted := d.preferred[field.Name]; wanted != nil && d.origin.format.mayParse(field.Type, wanted) {
			fields[i].Type = wanted
		} else if untyped := decoders[d.origin.format].untyped; untyped != nil && field.Type.ID() == arrow.NULL {
			fields[i].Type = untyped
		}
	}
	return d.withPartitions(fields, surveys[0].Schema.Metadata()), nil
}

// checkEarlier refuses a file's column that cannot take the type which it had in files that were read before.
func (f Format) checkEarlier(earlier arrow.Field, file *survey, field arrow.Field) error {
	fits := arrowx.Castable(field.Type, earlier.Type)
	if f.isText() {
		fits = f.mayParse(field.Type, earlier.Type)
	}
	if fits {
		return nil
	}
	return failure.BadInput.Errorf("column %q is %s in %s, but was %s in the files that were read before: correct the file, or declare a schema that holds both",
		field.Name, arrowx.FormatType(field.Type), file.URI, arrowx.FormatType(earlier.Type))
}

// clash names an earlier file whose column cannot be unified with this one's.
func (f Format) clash(earlier []*survey, file *survey, field arrow.Field) error {
	var other string
	for _, candidate := range earlier {
		if fields, ok := candidate.Schema.FieldsByName(field.Name); ok {
			if theirs, ours, clash := arrowx.TensorClash(fields[0], field); clash {
				return failure.BadInput.Errorf("column %q has %s in %s but %s in %s: declare a schema, or list the other columns to read",
					field.Name, theirs, candidate.URI, ours, file.URI)
			}
			other = fmt.Sprintf("%s in %s", arrowx.FormatType(fields[0].Type), candidate.URI)
			if _, ok := decoders[f].unify(fields[0].Type, field.Type); !ok {
				break
			}
		}
	}
	return failure.BadInput.Errorf("column %q is %s but %s in %s, and no type holds both without loss: declare a schema, or list the other columns to read",
		field.Name, other, arrowx.FormatType(field.Type), file.URI)
}
