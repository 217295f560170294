package expr

import "github.com/apache/arrow-go/v18/arrow/scalar"

// Bounds is what is known of one field over a set of rows, such as a file or a
// row group. Each flag must be true unless it is certainly false.
type Bounds struct {
	// Min and Max enclose every value that is neither null nor NaN. They need
	// not be values themselves, as text bounds are often truncated. Either is
	// nil when unknown. They have the field's type or one comparable with it.
	Min, Max scalar.Scalar

	MayHaveNull  bool
	MayHaveValue bool // some row may be other than null; NaN counts as a value
	MayHaveNaN   bool

	// Constant says that all rows hold exactly Min, as with a partition key, or
	// that all are null when Min is nil or null. The other fields are ignored.
	Constant bool
}
