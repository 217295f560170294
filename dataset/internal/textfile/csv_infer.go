package textfile

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// isNull reports the cells that stand for null in any column but a text one.
func isNull(cell string) bool {
	switch cell {
	case "", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", `\N`:
		return true
	}
	return false
}

// cellType returns the narrowest type that holds all of a trimmed cell's meaning.
func cellType(cell string) arrow.DataType {
	switch shape := literal.Classify(cell); {
	case literal.IsCode(cell) && shape != literal.NotNumber:
		return arrow.BinaryTypes.String
	case shape == literal.Integer:
		if integer := integerType(cell); integer != nil {
			return integer
		}
		return arrow.BinaryTypes.String
	case shape != literal.NotNumber:
		if _, ok := literal.Float(cell, 64); ok {
			return arrow.PrimitiveTypes.Float64
		}
	}
	if _, ok := literal.Bool(cell); ok {
		return arrow.FixedWidthTypes.Boolean
	}
	instant, ok := literal.ParseInstant(cell)
	switch needsNanos := instant.Nanosecond()%1000 != 0; {
	case !ok, instant.IsUnusual, instant.IsRounded:
		return arrow.BinaryTypes.String
	case !instant.HasTime:
		return arrow.FixedWidthTypes.Date32
	case instant.HasOffset && needsNanos:
		return arrow.FixedWidthTypes.Timestamp_ns
	case instant.HasOffset:
		return arrow.FixedWidthTypes.Timestamp_us
	case needsNanos:
		return localNanos
	}
	return localMicros
}

// decimalMark follows one column of a file that is delimited by semicolons, as spreadsheets write it
// where the decimal mark is a comma. The column may use either mark, but not both.
type decimalMark struct {
	isEnabled bool
	mark      byte
}

// normalize returns the cell with a decimal point, or false if it has the other mark than earlier cells.
func (d *decimalMark) normalize(cell string) (string, bool) {
	if !d.isEnabled {
		return cell, true
	}
	i := strings.IndexAny(cell, ".,")
	if i < 0 {
		return cell, true
	}
	number := cell[:i] + "." + cell[i+1:]
	if literal.Classify(number) != literal.Fraction {
		return cell, true
	}
	if d.mark == 0 {
		d.mark = cell[i]
	}
	return number, d.mark == cell[i]
}

var (
	thousandsOrDecimals = regexp.MustCompile(`^-?[1-9]\d{0,2}[.,]\d{3}$`)
	totalLabel          = regexp.MustCompile(`(?i)^(grand )?(totals?|sum):?$`)
	groupedNumber       = regexp.MustCompile(`^-?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+,\d+|([ '\x{a0}\x{202f}]\d{3})+([.,]\d+)?)$`)
)

// columnSample infers the type of one column.
type columnSample struct {
	dataType    arrow.DataType
	decimal     decimalMark
	ambiguous   string // a cell such as 1.234, which may be a thousand times more
	grouped     string // a cell such as 1,234.5, which is left out of dataType
	total       string // the label of a row of totals, below typed cells
	isFraction  bool   // some cell can only be a fraction
	hasNullWord bool
	hasNegative bool
	losesDigits bool // as a float
}

func (c *columnSample) observe(cell string) {
	if cell = strings.TrimSpace(cell); isNull(cell) || c.dataType.ID() == arrow.STRING {
		c.hasNullWord = c.hasNullWord || cell != ""
		return
	}
	number, ok := c.decimal.normalize(cell)
	seen := cellType(number)
	switch {
	case (!ok || seen.ID() == arrow.STRING) && groupedNumber.MatchString(cell):
		c.grouped = cell
		return
	case seen.ID() == arrow.STRING && c.dataType.ID() != arrow.NULL && totalLabel.MatchString(cell):
		c.total = cell
	case !ok:
		seen = arrow.BinaryTypes.String
	case arrow.IsInteger(seen.ID()):
		_, isExact := literal.Float(cell, 64)
		c.hasNegative, c.losesDigits = c.hasNegative || cell[0] == '-', c.losesDigits || !isExact
	case c.decimal.isEnabled && thousandsOrDecimals.MatchString(cell):
		c.ambiguous = cell
	default:
		c.isFraction = true
	}
	c.dataType, _ = UnifyCSV(c.dataType, seen)
}

func (c *columnSample) result() arrow.DataType {
	switch id := c.dataType.ID(); {
	case c.grouped != "", id == arrow.NULL && c.hasNullWord, id == arrow.UINT64 && c.hasNegative, id == arrow.FLOAT64 && c.losesDigits:
		return arrow.BinaryTypes.String
	}
	return c.dataType
}

// check refuses a column that cannot be typed without a guess.
func (c *columnSample) check() error {
	switch id := c.dataType.ID(); {
	case c.total != "":
		return fmt.Errorf("%q seems to begin a row of totals, which is not data: remove the row, or declare the column as string", c.total)
	case c.grouped != "" && (arrow.IsInteger(id) || id == arrow.FLOAT64):
		return fmt.Errorf("%q among plain numbers seems to have thousands separators: save the file without them, or declare the column as string", c.grouped)
	case c.result().ID() == arrow.FLOAT64 && c.ambiguous != "" && !c.isFraction:
		return fmt.Errorf("the mark in %q may separate thousands or decimals: declare the column as float64 for decimals, or save the file without thousands separators", c.ambiguous)
	}
	return nil
}

// looksLikeData reports a first line whose cells fit all the typed columns below it, other than the 0, 1, 2 of pandas.
func looksLikeData(fields []arrow.Field) bool {
	typed := false
	for i, field := range fields {
		if id := field.Type.ID(); id == arrow.STRING || id == arrow.NULL || field.Name == indexColumn {
			continue
		}
		if _, fits := unifyScalars(field.Type, cellType(field.Name)); !fits {
			return false
		}
		position := i
		if fields[0].Name == indexColumn {
			position--
		}
		typed = typed || field.Name != strconv.Itoa(position) || fields[i-position].Name != "0"
	}
	return typed
}
