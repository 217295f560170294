package textfile

import (
	"bufio"
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
)

const delimiters = ",\t;|"

// dialect is how a CSV file is punctuated. What the options leave open, its first line shows.
type dialect struct {
	delimiter     string
	quote, escape string // "" for none
	// mayEscape lets a row that makes sense in no other way show that the escape is a backslash.
	mayEscape bool
	isStated  bool // the delimiter has a line of its own, as spreadsheets write it
	isPadded  bool // a space follows each delimiter
	endsInCR  bool
}

// dialectOf takes the delimiter that is commonest in the first line, outside quotes.
func dialectOf(head string, options sourceformat.CSV) dialect {
	d := dialect{quote: cmp.Or(options.Quote, `"`), escape: options.Escape, mayEscape: options.Escape == ""}
	if d.escape == sourceformat.None || d.escape == d.quote {
		d.escape = ""
	}
	if d.quote == sourceformat.None {
		d.quote, d.mayEscape = "", false
	}
	candidates := strings.Split(delimiters, "")
	if options.Delimiter != "" {
		candidates = []string{options.Separator()}
	}
	head = strings.TrimLeft(head, " \r\n")
	counts, padded := make([]int, len(candidates)), make([]int, len(candidates))
	isQuoted, mayOpen := false, true
	for at, c := range head {
		rest := head[at:]
		if d.quote != "" && strings.HasPrefix(rest, d.quote) && (isQuoted || mayOpen) {
			isQuoted, mayOpen = !isQuoted, true
		} else if isQuoted {
			continue
		} else if c == '\n' || c == '\r' {
			d.endsInCR = !strings.HasPrefix(strings.TrimLeft(rest, "\r"), "\n")
			head = head[:at]
			break
		} else if i := slices.IndexFunc(candidates, func(delimiter string) bool { return strings.HasPrefix(rest, delimiter) }); i >= 0 {
			if counts[i]++; strings.HasPrefix(rest[len(candidates[i]):], " ") {
				padded[i]++
			}
			mayOpen = true
		} else if c != ' ' {
			mayOpen = false
		}
	}
	i := slices.Index(counts, slices.Max(counts))
	d.delimiter = candidates[i]
	d.isPadded = counts[i] > 0 && padded[i] == counts[i] && strings.TrimSpace(d.delimiter) != ""
	if stated, ok := strings.CutPrefix(strings.Trim(head, `"`), "sep="); ok && len(stated) == 1 && strings.Contains(delimiters, stated) {
		d.delimiter, d.isStated = cmp.Or(options.Separator(), stated), true
	}
	return d
}

// leadingRows returns up to so many rows of some whole lines, without the blank ones, and as far as they can be split.
func (d dialect) leadingRows(lines string, limit int) (rows [][]string) {
	s := splitter{dialect: d, in: bufio.NewReaderSize(strings.NewReader(lines), 256)}
	for len(rows) < limit && s.split() == nil {
		if !isBlank(s.cells) {
			rows = append(rows, slices.Clone(s.cells))
		}
	}
	return rows
}

// titleLines counts the lines above a header. It takes no chances: they must be half as wide at most, and the
// header must fit the rows below it and stand out from their values.
func titleLines(head string, options sourceformat.CSV) int {
	const maxLines, sampleRows = 20, 50
	if len(head) == lineBufferBytes {
		head = head[:strings.LastIndexByte(head, '\n')+1]
	}
	if d := dialectOf(head, options); d.isStated || isTable(d.leadingRows(head, sampleRows)) {
		return 0
	}
	for lines, start := 1, 0; lines <= maxLines; lines++ {
		length := strings.IndexByte(head[start:], '\n') + 1
		if start += length; length == 0 {
			break
		}
		d := dialectOf(head[start:], options)
		titles, header := d.leadingRows(head[:start], maxLines), d.leadingRows(head[start:], 1)
		if len(titles) == 0 || len(header) == 0 {
			continue
		}
		isWide := func(title []string) bool { return 2*usedWidth(title) > usedWidth(header[0]) }
		if !slices.ContainsFunc(titles, isWide) && d.isHeaded(d.leadingRows(head[start:], sampleRows), options.NullValues) {
			return lines
		}
	}
	return 0
}

// isTable reports whether the first row has several cells, and the others fit it.
func isTable(rows [][]string) bool {
	if len(rows) == 0 {
		return false
	}
	width := usedWidth(rows[0])
	return width > 1 && !slices.ContainsFunc(rows, func(row []string) bool { return len(row) < width || usedWidth(row) > width })
}

// isHeaded reports whether the first row is plainly the names of the others' columns.
func (d dialect) isHeaded(rows [][]string, nulls nullWords) bool {
	if !isTable(rows) {
		return false
	}
	header := rows[0][:usedWidth(rows[0])]
	samples := d.newSamples(len(header), nulls)
	for _, row := range rows[1:] {
		for i, sample := range samples {
			sample.observe(row[i], 0)
		}
	}
	names := make([]string, len(header))
	for i, cell := range header {
		if names[i] = strings.TrimSpace(cell); names[i] == "" && i > 0 || names[i] == "0" {
			return false
		}
	}
	return slices.ContainsFunc(samples, (*columnSample).isTyped) && !looksLikeData(names, samples)
}

func (d dialect) newSamples(width int, nulls nullWords) []*columnSample {
	samples := make([]*columnSample, width)
	for i := range samples {
		samples[i] = &columnSample{dataType: arrow.Null, nulls: nulls, decimal: d.decimalMark()}
	}
	return samples
}

func (d dialect) decimalMark() decimalMark { return decimalMark{isEnabled: d.delimiter == ";"} }

type returnsAsNewlines struct{ io.Reader }

func (r returnsAsNewlines) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	for i, c := range p[:n] {
		if c == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
}
