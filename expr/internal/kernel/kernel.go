// Package kernel has the loops behind operators and functions.
// A kernel computes values. Its caller makes a result null wherever an argument is.
package kernel

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

// Call is one use of a kernel.
type Call struct {
	*vector.Arena
	Type arrow.DataType // of the result
	Len  int
	// Rows are those whose results matter. The others may hold anything, and must cause no error.
	Rows vector.Bits
}

// Func is a kernel. It returns a new Vector, which may share its arguments' memory.
type Func func(c *Call, args []*vector.Vector) (*vector.Vector, error)

func (c *Call) result() *vector.Vector { return c.New(c.Type, c.Len) }

// where returns a boolean result. It tests only the rows that matter.
func (c *Call) where(test func(row int) bool) *vector.Vector {
	return vector.NewBool(c.Len, vector.Where(c.Len, func(i int) bool { return c.Rows.Has(i) && test(i) }), nil)
}

// each visits the rows that matter, until one fails.
func (c *Call) each(visit func(row int) error) error {
	for i := range c.Len {
		if c.Rows.Has(i) {
			if err := visit(i); err != nil {
				return err
			}
		}
	}
	return nil
}

// Retype gives its argument the result's type, which has the same kind.
func Retype(c *Call, args []*vector.Vector) (*vector.Vector, error) { return args[0].As(c.Type), nil }

// Not negates booleans.
func Not(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	return vector.NewBool(c.Len, args[0].Bools.Not(c.Len), nil), nil
}

func floorDiv(a, b int64) (quotient, remainder int64) {
	quotient, remainder = a/b, a%b
	if remainder < 0 {
		return quotient - 1, remainder + b
	}
	return quotient, remainder
}
