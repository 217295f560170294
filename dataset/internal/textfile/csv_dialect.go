package textfile

import (
	"encoding/csv"
	"io"
	"slices"
	"strings"
)

const delimiters = ",\t;|"

// dialect is how a CSV file is punctuated, which its first line shows.
type dialect struct {
	delimiter rune
	isStated  bool // by a line of its own, as spreadsheets write it
	isPadded  bool // a space follows each delimiter
	endsInCR  bool
}

// dialectOf takes the delimiter that is commonest in the header, outside quotes.
func dialectOf(head string) dialect {
	var d dialect
	head = strings.TrimLeft(head, " \r\n")
	counts, padded, isQuoted := make([]int, len(delimiters)), make([]int, len(delimiters)), false
	for at, c := range head {
		if c == '"' {
			isQuoted = !isQuoted
		} else if isQuoted {
			continue
		} else if c == '\n' || c == '\r' {
			d.endsInCR = !strings.HasPrefix(strings.TrimLeft(head[at:], "\r"), "\n")
			head = head[:at]
			break
		} else if i := strings.IndexRune(delimiters, c); i >= 0 {
			counts[i]++
			if strings.HasPrefix(head[at+1:], " ") {
				padded[i]++
			}
		}
	}
	i := slices.Index(counts, slices.Max(counts))
	d.delimiter = rune(delimiters[i])
	d.isPadded = counts[i] > 0 && padded[i] == counts[i] && d.delimiter != '\t'
	if stated, ok := strings.CutPrefix(strings.Trim(head, `"`), "sep="); ok && len(stated) == 1 && strings.Contains(delimiters, stated) {
		d.delimiter, d.isStated = rune(stated[0]), true
	}
	return d
}

func (d dialect) newReader(text io.Reader) *csv.Reader {
	if d.endsInCR {
		text = returnsAsNewlines{text}
	}
	reader := csv.NewReader(text)
	reader.Comma, reader.TrimLeadingSpace, reader.FieldsPerRecord, reader.ReuseRecord = d.delimiter, d.isPadded, -1, true
	return reader
}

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
