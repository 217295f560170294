package textfile

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// nullWords are the cells that the user takes for null, in any column. Nil stands for the usual ones, in any but a text column.
type nullWords []string

// has takes a trimmed cell of a column that is not text.
func (w nullWords) has(cell string) bool {
	if w != nil {
		return cell == "" || slices.Contains(w, cell)
	}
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
	dataType          arrow.DataType
	nulls             nullWords
	tally             format.Tally
	hasOtherThanYears bool
	decimal           decimalMark
	ambiguous         string // a cell such as 1.234, which may be a thousand times more
	grouped           string // a cell such as 1,234.5, which is left out of dataType
	total             string // the label of a row of totals, below typed cells
	isFraction        bool   // some cell can only be a fraction
	hasNullWord       bool
	hasNegative       bool
	losesDigits       bool // as a float
}

func (c *columnSample) observe(cell string, line int) {
	const plainlyText = 100 // more words than other values
	if cell = strings.TrimSpace(cell); c.nulls.has(cell) {
		c.hasNullWord = c.hasNullWord || cell != "" && c.nulls == nil
		return
	} else if c.tally.Others > c.tally.Typed+plainlyText && c.dataType.ID() == arrow.STRING {
		return
	}
	number, ok := c.decimal.normalize(cell)
	seen := cellType(number)
	c.count(cell, seen, line)
	switch {
	case c.dataType.ID() == arrow.STRING:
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

func (c *columnSample) count(cell string, seen arrow.DataType, line int) {
	c.hasOtherThanYears = c.hasOtherThanYears || yearOf(cell) == 0
	switch {
	case seen.ID() != arrow.STRING:
		c.tally.Typed++
	case literal.Classify(cell) != literal.NotNumber:
		c.tally.HasCodes = true
	default:
		if c.tally.Others++; c.tally.Others == 1 {
			c.tally.Example, c.tally.Line = literal.Quote(cell), line
		}
	}
}

func (c *columnSample) isTyped() bool {
	return c.result().ID() != arrow.STRING && c.result().ID() != arrow.NULL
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
		return fmt.Errorf("%q seems to begin a row of totals, which is not data: remove the row, or declare the column as string in types", c.total)
	case c.grouped != "" && (arrow.IsInteger(id) || id == arrow.FLOAT64):
		return fmt.Errorf("%q among plain numbers seems to have thousands separators: save the file without them, or declare the column as string in types", c.grouped)
	case c.result().ID() == arrow.FLOAT64 && c.ambiguous != "" && !c.isFraction:
		return fmt.Errorf("the mark in %q may separate thousands or decimals: declare the column as float64 in types for decimals, or save the file without thousands separators", c.ambiguous)
	}
	return nil
}

// looksLikeData reports a first line whose cells fit all the typed columns below it, other than the 0, 1, 2 of pandas and a run of years.
func looksLikeData(header []string, samples []*columnSample) bool {
	first := 0
	if header[0] == indexColumn {
		first = 1
	}
	var years []int
	isCount, areYears := true, true
	for i := first; i < len(samples); i++ {
		if header[i] == "" || !samples[i].isTyped() {
			continue
		}
		if _, fits := unifyScalars(samples[i].result(), cellType(header[i])); !fits {
			return false
		}
		isCount = isCount && header[first] == "0" && header[i] == strconv.Itoa(i-first)
		years, areYears = append(years, yearOf(header[i])), areYears && yearOf(header[i]) != 0 && samples[i].hasOtherThanYears
	}
	return !isCount && (!areYears || !isRun(years))
}

// yearOf returns 0 for a cell that is no likely year.
func yearOf(cell string) int {
	if len(cell) != 4 || cell < "1800" || cell > "2100" {
		return 0
	}
	year, _ := strconv.Atoi(cell)
	return year
}

// isRun reports several years that rise or fall, by a decade at most.
func isRun(years []int) bool {
	for i := 1; i < len(years); i++ {
		if step := years[i] - years[i-1]; step*(years[1]-years[0]) <= 0 || max(step, -step) > 10 {
			return false
		}
	}
	return len(years) > 1
}
