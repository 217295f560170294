package render

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"
)

// Folded is [Table] for a few rows. Columns that do not fit the width go on in further tables, each after an empty line.
func Folded(out io.Writer, rows arrow.RecordBatch, width int) error {
	var columns []*column
	for k, field := range rows.Schema().Fields() {
		c, cellOf := newColumn(field), cellsOf(rows.Column(k))
		for row := range int(rows.NumRows()) {
			c.add(cellOf(row))
		}
		columns = append(columns, c)
	}
	for len(columns) > 0 {
		t := &table{out: out, width: width, columns: columns, rows: int(rows.NumRows())}
		shown := len(t.arrange())
		t.columns, columns = columns[:shown], columns[shown:]
		err := t.flush()
		if err == nil && len(columns) > 0 {
			_, err = io.WriteString(out, "\n")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
