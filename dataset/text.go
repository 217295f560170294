package dataset

import (
	"cmp"
	"context"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/dataset/internal/textfile"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
)

// CSVOptions says how CSV files are written. What it leaves unset, each file shows.
type CSVOptions struct {
	// Delimiter is the text between cells.
	Delimiter string
	// Quote and Escape are one character each, or "none".
	Quote  string
	Escape string
	// Header says whether the first row names the columns. If not, a declared schema does, or they are column0, column1 and so on.
	Header *bool
	// SkipRows counts the lines before that row.
	SkipRows *int
	// NullValues, unless nil, replaces the usual words for null, and applies to text columns too.
	NullValues []string
}

func (o Options) checkText() error {
	_, err := sourceformat.Charset(o.Encoding)
	return failure.Invalid.Wrap(cmp.Or(err, sourceformat.CSV(o.CSV).Check()))
}

// checkFormat refuses options that would have no effect.
func (o Options) checkFormat(f Format) error {
	switch {
	case o.Encoding != "" && !f.isText():
		return failure.Invalid.Errorf("encoding is for CSV and JSON, and the source's format is %s", f)
	case !sourceformat.CSV(o.CSV).IsZero() && f != CSV:
		return failure.Invalid.Errorf("csv is for CSV files, and the source's format is %s", f)
	case len(o.Types) > 0 && f == Files:
		return failure.Invalid.Errorf("the format files has columns of its own, and takes no types: cast them in a step")
	case !f.isText():
		return nil
	}
	declared := o.Types
	if o.Schema != nil {
		declared = o.Schema.Fields()
	}
	for _, field := range declared {
		if err := textfile.Check(field); err != nil {
			return err
		}
	}
	return nil
}

func (d *Dataset) textOf(options Options) format.Text {
	text := format.Text{Encoding: options.Encoding, CSV: sourceformat.CSV(options.CSV)}
	if header := text.CSV.Header; header != nil && !*header && options.Schema != nil {
		text.Names = arrowx.FieldNames(options.Schema)
		for _, name := range text.Names {
			if indexOf(d.partitions, name) >= 0 {
				text.Keys = append(text.Keys, name)
			}
		}
	}
	return text
}

// IsBlank reports whether the files are text without any row, and so show no types. It reads no further than the first row.
func (d *Dataset) IsBlank(ctx context.Context) (bool, error) {
	if !d.origin.format.isText() {
		return false, nil
	}
	for _, m := range d.members {
		file, err := d.origin.open(ctx, m.input)
		if err != nil {
			return false, err
		}
		sample, err := file.survey(ctx, format.SurveyOptions{SampleBytes: smallSampleBytes, EstimateRows: true}, nil)
		if file.close(); err != nil || sample.EstimatedRows > 0 {
			return false, err
		}
	}
	return true, nil
}
