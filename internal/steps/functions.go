package steps

import "github.com/lanceflow/lanceflow/expr"

// functions are those that steps have beyond the expression language's own.
var functions []expr.Option
