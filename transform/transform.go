// Package transform defines the code that a pipeline's map steps call.
//
// A worker owns transforms, and a pipeline names them. Write one as a [Func] over Arrow batches, as a function over
// Go structs with [Rows] or [Expand], or as a program in any language with [Command].
// Wrap it in a [Setup] when it takes params or loads a model.
package transform

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/child"
	"github.com/lanceflow/lanceflow/internal/job/steps/later"
)

// The two uint64 columns that follow a step's inputs in every batch. Neither is ever stored.
const (
	// RowIDColumn tells the rows of one batch apart.
	RowIDColumn = "__source_row_id"
	// ShardIDColumn numbers the shard that the batch belongs to.
	ShardIDColumn = "__shard_id"
)

// Transform is a [Func], a [Setup] or a [Command].
type Transform interface{ isTransform() }

// Registry holds a worker's transforms under the names that pipelines use.
type Registry map[string]Transform

// Func computes a step's outputs for a batch of its inputs.
//
// The result holds the declared outputs and [RowIDColumn]. Its rows may come in any order; a row that is left out is
// dropped, and a repeated ID repeats the row. It may omit RowIDColumn when it holds every row in order.
// The worker releases the result.
//
// The input, and any string or byte slice read from it, is valid only until the call returns, unless it is retained.
// Calls are concurrent, and a row may be seen again after a failure. The context ends at the step's timeout.
type Func func(ctx context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error)

// Setup prepares a [Func]. A worker calls it when first needed, once for each version and params, and again only
// if it failed. Its context ends when the worker stops, so [context.AfterFunc] can free what it loaded.
type Setup func(ctx context.Context, config Config) (Func, error)

// Config is what a map step says about its transform.
type Config struct {
	// Version is the step's label for the model, or empty.
	Version string
	// Params is the step's params, as a JSON object.
	Params json.RawMessage
	// Logger is the worker's log.
	Logger *slog.Logger
}

// DecodeParams unmarshals the params into target. A key that target lacks is an error, and its errors are permanent.
func (c Config) DecodeParams(target any) error {
	decoder := json.NewDecoder(bytes.NewReader(c.Params))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(target); err != nil {
		return failure.Invalid.Errorf("params: %w", err)
	}
	return nil
}

// Command returns a transform that runs argv, without a shell, in the folder dir (empty for the worker's own).
// The program reads an Arrow IPC stream on stdin, and answers each batch with one batch on stdout, as a [Func] would.
// A worker keeps up to the step's concurrency of these processes, and shares them among its shards.
func Command(argv []string, dir string) Transform {
	return command{child.Program{Argv: slices.Clone(argv), Dir: dir}}
}

type command struct{ program child.Program }

// Program is how the worker recognises a command.
func (c command) Program() child.Program { return c.program }

func (Func) isTransform()    {}
func (Setup) isTransform()   {}
func (command) isTransform() {}

// Permanent marks an error that a retry cannot cure, so that the stage fails at once. Nil stays nil.
// Under on_error: skip or an error_column, the rows that cause it are bad rows like any others.
func Permanent(err error) error { return failure.Transform.Wrap(err) }

// RetryAfter returns an error that asks for the same call again after a wait, as a rate limit does. It uses no attempt,
// and never makes a bad row. Err says why, and may be nil. Without a positive wait, the step's backoff applies.
func RetryAfter(err error, wait time.Duration) error { return later.Mark(err, wait) }
