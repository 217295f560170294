package parquet

import "github.com/lanceflow/lanceflow/expr"

// Bounds returns what a row group's statistics prove about the field at path.
func (f *File) Bounds(int, []string) (expr.Bounds, bool) { return expr.Bounds{}, false }
