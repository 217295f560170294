// Package pipeline defines a lanceflow pipeline and its result as plain data.
//
// The same value, as YAML, JSON or these structs, is the input of the command line, of
// Temporal's CLI and of a parent workflow. A zero field selects its default.
package pipeline

import (
	"cmp"
	"encoding/json"
)

// Pipeline is a list of stages that run in order.
type Pipeline struct {
	// Name identifies the job when there is no ID. Running a completed one starts a new job.
	Name string `json:"name,omitempty"`
	// ID identifies the job, and is an idempotency key: running a completed one returns its result.
	ID     string  `json:"id,omitempty"`
	Stages []Stage `json:"stages"`
}

// Job returns what the pipeline's job is known by: its ID, or else its name.
func (p Pipeline) Job() string { return cmp.Or(p.ID, p.Name) }

// Stage reads, transforms and writes in shards, then commits once.
type Stage struct {
	// Name is unique in the pipeline. The default is "stage-1", "stage-2" and so on.
	Name  string `json:"name,omitempty"`
	Read  Read   `json:"read,omitzero"`
	Steps []Step `json:"steps,omitempty"`
	Write Write  `json:"write,omitzero"`
	// Maintain stands in place of Read, Steps and Write.
	Maintain *Maintain `json:"maintain,omitempty"`
	// TaskQueue is where the shards run. The default is the workflow's own queue.
	TaskQueue string `json:"task_queue,omitempty"`
	// MaxInFlight is the most shards handed to Temporal at once. The default is 256.
	MaxInFlight int `json:"max_in_flight,omitempty"`
	// MaxAttempts is how often a shard is tried, apart from attempts that save some output. The default is 5.
	MaxAttempts int `json:"max_attempts,omitempty"`
	// ShardTimeout limits one attempt. The default is 24 hours.
	ShardTimeout Duration `json:"shard_timeout,omitempty"`
	// HeartbeatTimeout is how long a worker may be silent before its shard moves on. The default is 30 seconds.
	HeartbeatTimeout Duration `json:"heartbeat_timeout,omitempty"`
	// CheckpointInterval is how often a shard with a map step saves its output. The default is 60 seconds.
	CheckpointInterval Duration `json:"checkpoint_interval,omitempty"`
}

// Read is a stage's source.
type Read struct {
	// URI holds folders, files or globs, or one Lance dataset.
	URI URIs `json:"uri"`
	// Format is parquet, ipc, jsonl, csv, lance, webdataset, or files for a row for each file. The default comes from the names.
	Format       string       `json:"format,omitempty"`
	Partitioning Partitioning `json:"partitioning,omitzero"`
	// IgnoreHidden skips names that begin with "." or "_". The default is true.
	IgnoreHidden *bool `json:"ignore_hidden,omitempty"`
	// Schema declares the files' columns instead of finding them out.
	Schema []Field `json:"schema,omitempty"`
	// Types declares some columns or partition keys, by name, and leaves the others to the files.
	Types map[string]string `json:"types,omitempty"`
	// CSV and Encoding, which names a character set such as windows-1252, say how text is written.
	CSV      CSV        `json:"csv,omitzero"`
	Encoding string     `json:"encoding,omitempty"`
	Columns  []string   `json:"columns,omitempty"`
	Filter   Expression `json:"filter,omitempty"`
	// BatchSize is the most rows in a batch.
	BatchSize int `json:"batch_size,omitempty"`
	// MaxRows takes the leading rows that pass the filter.
	MaxRows int64 `json:"max_rows,omitempty"`
	// Version pins a Lance source.
	Version          Version `json:"version,omitempty"`
	NumShards        int     `json:"num_shards,omitempty"`
	TargetShardBytes Size    `json:"target_shard_bytes,omitempty"`
	TargetShardRows  int64   `json:"target_shard_rows,omitempty"`
}

// CSV says how CSV files are written. What it leaves unset, each file shows.
type CSV struct {
	// Delimiter is the text between cells.
	Delimiter string `json:"delimiter,omitempty"`
	// Quote and Escape are one character each, or "none".
	Quote  string `json:"quote,omitempty"`
	Escape string `json:"escape,omitempty"`
	// Header says whether the first row names the columns. If not, a declared schema does, or they are column0, column1 and so on.
	Header *bool `json:"header,omitempty"`
	// SkipRows counts the lines before that row.
	SkipRows *int `json:"skip_rows,omitempty"`
	// NullValues, unless nil, replaces the usual words for null, and applies to text columns too.
	NullValues []string `json:"null_values,omitzero"`
}

// URIs is one location or several. A pipeline file may give a string or a list.
type URIs []string

// Partitioning says how folder names become columns. The zero value infers Hive partitions.
type Partitioning struct {
	// None ignores folder names.
	None bool `json:"-"`
	// Hive declares the partition keys and their types.
	Hive []Field `json:"hive"`
}

// MarshalJSON writes "none", "hive" or {"hive": FIELDS}.
func (p Partitioning) MarshalJSON() ([]byte, error) {
	switch {
	case p.None:
		return json.Marshal("none")
	case len(p.Hive) == 0:
		return json.Marshal("hive")
	}
	return json.Marshal(map[string]any{"hive": p.Hive})
}
