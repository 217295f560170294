package format

import (
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
)

// Text says how text files are written. It is stored in plans, and counts in receipts' keys unless it is zero.
type Text struct {
	Encoding string           `json:"encoding,omitempty"`
	CSV      sourceformat.CSV `json:"csv,omitzero"`
	// Names are the declared columns, for files without a header. The files may leave out those that are Keys in their paths.
	Names []string `json:"names,omitempty"`
	Keys  []string `json:"keys,omitempty"`
}

// IsZero reports whether everything is left to the files.
func (t Text) IsZero() bool { return t.Encoding == "" && t.CSV.IsZero() }

// Basis is where a column's type comes from. It is stored.
type Basis string

// The bases.
const (
	// Found is read or inferred from the files.
	Found Basis = ""
	// Mixed is inferred from JSON values of several kinds, so its strings take numbers, booleans and {} too.
	Mixed Basis = "mixed"
	// Declared is the user's.
	Declared Basis = "declared"
	// Inherited is that of the table which the rows join.
	Inherited Basis = "inherited"
)

// IsFixed reports whether the files have no say in the type.
func (b Basis) IsFixed() bool { return b == Declared || b == Inherited }

// WrongGuess is text that belies what a sample of it suggested. A larger sample may cure it.
type WrongGuess struct {
	Err error
	// Path, if set, is the place in the row of a value that a string would hold.
	Path string
	// URI is the file's, and Explained the whole error with its file and line. Whoever opened the file sets them.
	URI       string
	Explained error
}

func (e *WrongGuess) Error() string { return e.Err.Error() }
func (e *WrongGuess) Unwrap() error { return e.Err }

// Tally counts the sampled values of a column that have a type of their own, and those that are only text.
type Tally struct {
	Typed, Others int64
	// Example is the first of the others, and Line its line.
	Example string
	Line    int
	// HasCodes is set by digits with a leading zero, which show that the numbers are text too.
	HasCodes bool
}

// Inference is how much a survey must find out about a column of text.
type Inference int

// The degrees of inference.
const (
	InferNothing Inference = iota // but its name
	InferText                     // whether it has any value, which is then a string
	InferLoosely                  // its type, even if that is in doubt
	InferType
)
