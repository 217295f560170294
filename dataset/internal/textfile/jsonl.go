package textfile

import (
	"context"
	"errors"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
)

// jsonLines is a file of objects, which may be in an array. If each has a line of its own,
// the file has spans of bytes, and a line belongs to the span that holds its first byte.
type jsonLines struct{ in format.Input }

// OpenJSONL reads nothing yet.
func OpenJSONL(in format.Input) (format.File, error) { return jsonLines{in}, nil }

func (f jsonLines) Survey(_ context.Context, options format.SurveyOptions) (format.Layout, error) {
	source, err := openStream(f.in, min(options.SampleBytes, readBytes))
	if err != nil {
		return format.Layout{}, err
	}
	defer source.close()
	r, row := newObjects(f.wholeText(source)), newRow()
	observeKey := func(key string) error {
		if options.Infer == nil {
			return r.skip()
		}
		switch inference := options.Infer(key); {
		case inference >= format.InferLoosely:
			return row.observeMember(key, &r.scanner)
		case inference == format.InferText && r.peek() != 'n':
			row.member(key).scalar = arrow.BinaryTypes.String
		case inference == format.InferText || len(row.keys) < MaxFields:
			row.member(key)
		}
		return r.skip()
	}
	observeRow := func() error {
		err := r.object(observeKey)
		if errors.Is(err, errTooManyFields) {
			return CheckFields(row.arrowFields())
		}
		return err
	}
	layout := format.Layout{Parts: wholeFile(f.in)}
	for (options.Infer != nil || options.EstimateRows) && !layout.IsWhole && (r.rows == 0 || r.consumed() < options.SampleBytes || r.hasMoreOnLine()) {
		_, _, err := r.next(observeRow)
		if layout.IsWhole = isEnd(err); err != nil && !layout.IsWhole {
			return format.Layout{}, err
		}
	}
	layout.Schema, layout.Divisible = arrow.NewSchema(row.arrowFields(), nil), source.isPlain && !r.spansLines
	layout.EstimatedRows = source.estimateRows(f.in, r.rows, r.consumed())
	return layout, nil
}

func (f jsonLines) Read(_ context.Context, request format.Request) (format.Batches, error) {
	r := &jsonRows{release: func() {}}
	switch spans := request.Spans; {
	case len(spans) == 0, len(spans) == 1 && spans[0] == format.Span{End: f.in.Size}:
		source, err := openStream(f.in, bufferBytes(request))
		if err != nil {
			return nil, err
		}
		r.objects, r.release = newObjects(f.wholeText(source)), source.close
	case len(spans) == 1:
		text, err := f.linesIn(spans[0], bufferBytes(request))
		if err != nil {
			return nil, err
		}
		r.objects = newObjects(text)
	default:
		return nil, errors.New("a shard has several ranges of one JSON Lines file")
	}
	fields := request.Needed()
	builder := array.NewRecordBuilder(request.Allocator, arrow.NewSchema(fields, nil))
	row := newMembers("", fields, builder.Field, request.BasisOf)
	row.checkOther = func(key string) error { return request.CheckExtra("key", key) }
	r.decodeRow = func() error { return row.decode(&r.scanner) }
	r.warner = newWarner(request, r.pieces.where)
	return newBatches(r, builder, request), nil
}

type jsonRows struct {
	*objects
	*warner
	decodeRow func() error
	release   func()
}

func (r *jsonRows) appendRows() (rows, size int, err error) {
	r.nullBytes = 0
	if rows, size, err = r.next(r.decodeRow); err == nil {
		r.warnOfHalfPair(&r.scanner)
	}
	return rows, size + r.nullBytes, err
}

func (r *jsonRows) close() { r.release() }

func (w *warner) warnOfHalfPair(s *scanner) {
	if s.halfPair != 0 {
		w.warn("surrogate", `\u%04x is half of a surrogate pair, which UTF-8 text cannot hold, so it and any others are read as U+FFFD`, s.halfPair)
		s.halfPair = 0
	}
}
