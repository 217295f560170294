package pipeline

// Step is one change to a stage's rows. Exactly one of its fields is set.
type Step struct {
	// Filter keeps the rows for which the expression is true.
	Filter Expression `json:"filter,omitempty"`
	// WithColumns adds or replaces columns. Each entry is "EXPRESSION AS name".
	WithColumns []string `json:"with_columns,omitempty"`
	// Select keeps these columns, in this order.
	Select []string `json:"select,omitempty"`
	// Drop removes these columns.
	Drop []string `json:"drop,omitempty"`
	// Rename maps old column names to new ones.
	Rename map[string]string `json:"rename,omitempty"`
	// Map calls a transform that the worker owns.
	Map *Map `json:"map,omitempty"`
	// Chunk repeats each row for each part of its text.
	Chunk *Chunk `json:"chunk,omitempty"`
}

// Chunk splits text at paragraphs, then sentences, then words. It replaces the column with each chunk,
// and adds chunk_index, chunk_start and chunk_end. Null or blank text gives no row.
type Chunk struct {
	Column string `json:"column"`
	// Size is the most code points in a chunk, its overlap included.
	Size int `json:"size"`
	// Overlap is the most code points that a chunk repeats from the one before.
	Overlap int `json:"overlap,omitempty"`
}

// Map calls a named transform on batches of rows and attaches its outputs to them.
type Map struct {
	// Transform is the name that the worker knows the transform by.
	Transform string `json:"transform"`
	// Version labels the model. A resumed job recomputes what another version produced.
	Version string `json:"version,omitempty"`
	// Inputs are the columns that the transform receives. The default is all of them.
	Inputs []string `json:"inputs,omitempty"`
	// Outputs are the columns that it returns.
	Outputs []Field `json:"outputs,omitempty"`
	// Params are handed to the transform as JSON. They are visible in Temporal: keep secrets out.
	Params map[string]any `json:"params,omitempty"`
	// BatchSize is the most rows in one call.
	BatchSize int `json:"batch_size,omitempty"`
	// Concurrency is the most calls in flight: for each shard with a Go transform, and for each worker
	// with a command, whose processes its shards share. The default is 1, or 8 for each shard with a built-in transform.
	Concurrency int `json:"concurrency,omitempty"`
	// Timeout limits one call. The default is ten minutes.
	Timeout Duration `json:"timeout,omitempty"`
	// Retry says how a call that fails is made again, before the shard or a row is given up.
	Retry Retry `json:"retry,omitzero"`
	// OnError is [OnErrorFail], the default, or [OnErrorSkip].
	OnError string `json:"on_error,omitempty"`
	// ErrorColumn, in place of OnError, keeps a row that fails, with null outputs and the cause in a string column
	// of this name. The column is null in the other rows, and is written whether or not write.columns lists it.
	ErrorColumn string `json:"error_column,omitempty"`
}

// Retry repeats a transform's call in place. A permanent error is not repeated, and a request to wait uses no attempt.
type Retry struct {
	// Attempts is how often a call is made, so 1 turns retries off. The default is 4.
	Attempts int `json:"attempts,omitempty"`
	// Backoff is the first pause, give or take a quarter. Each is twice the last, up to a minute. The default is 250ms.
	Backoff Duration `json:"backoff,omitempty"`
}

// The values of [Map.OnError].
const (
	OnErrorFail = "fail"
	OnErrorSkip = "skip"
)

// Field names a column and spells its type, as in "list<float32>".
type Field struct {
	Name string `json:"name"`
	Type string `json:"type"`
}
