package pipeline

// Result is what a completed job returns.
type Result struct {
	Job    string        `json:"job"`
	Stages []StageResult `json:"stages"`
}

// StageResult describes one committed stage.
type StageResult struct {
	Name string `json:"name"`
	URI  string `json:"uri"`
	// Mode is the stage's write mode, or else "refresh" or "maintain".
	Mode ModeKind `json:"mode,omitempty"`
	// Version is the version that the stage committed or, if it had nothing to commit, the one it saw.
	Version uint64 `json:"version"`
	// Committed is false when the stage had nothing to write, and so added no version.
	Committed bool `json:"committed"`
	// Skipped is set when another run committed the stage. The other fields then describe that commit.
	Skipped bool `json:"skipped"`
	// SourceChanged is set when the source is no longer what the stage read: it was skipped, or kept an earlier pin.
	// A warning says what it has not read.
	SourceChanged bool `json:"source_changed"`
	// SourceVersion is the pinned version of a Lance source, and nil for files.
	SourceVersion *uint64 `json:"source_version"`
	// RowsRead counts the rows that passed the read block's filter and limit.
	RowsRead    int64 `json:"rows_read"`
	RowsWritten int64 `json:"rows_written"`
	// RowsSkipped counts the rows that a map step omitted under "on_error: skip".
	RowsSkipped int64 `json:"rows_skipped"`
	// RowsFailed counts the rows that a map step kept, with the cause in its error_column.
	RowsFailed int64 `json:"rows_failed"`
	// RowsReused counts the rows to which a refresh gave an earlier result, and so did not read.
	RowsReused int64 `json:"rows_reused"`
	// Tokens is what the built-in transforms' servers counted for the committed shards, in prompts and answers.
	Tokens int64 `json:"tokens"`
	// FirstErrors holds the causes of the first skipped or failed rows.
	FirstErrors []string `json:"first_errors,omitempty"`
	// RowsInserted, RowsUpdated and RowsDeleted count what a sync, a merge or a delete did to the table. RowsUnchanged
	// counts the rows of a sync's unchanged files, and those that a merge found to be as the source has them.
	RowsInserted  int64 `json:"rows_inserted"`
	RowsUpdated   int64 `json:"rows_updated"`
	RowsDeleted   int64 `json:"rows_deleted"`
	RowsUnchanged int64 `json:"rows_unchanged"`
	// Files is set by a sync, and by a merge with only_new_files.
	Files *FileCounts `json:"files,omitempty"`
	// Maintenance is set by a maintain stage.
	Maintenance *Maintenance `json:"maintenance,omitempty"`
	// RowsPending counts rows appended during an add-columns stage, which read null in its columns, and
	// the stale rows that lay beyond the budget of a refresh.
	RowsPending  int64 `json:"rows_pending"`
	BytesWritten int64 `json:"bytes_written"`
	Shards       int   `json:"shards"`
	// ShardsReused counts the shards that an earlier run had finished.
	ShardsReused int       `json:"shards_reused"`
	Scan         ScanStats `json:"scan"`
	Warnings     []string  `json:"warnings,omitempty"`
}

// FileCounts compares a source's files with those that the table had taken in.
type FileCounts struct {
	Added int64 `json:"added"`
	// Changed also counts the files that are read again because the stage was edited or the table overwritten.
	Changed int64 `json:"changed"`
	// Removed counts the files whose rows were deleted.
	Removed   int64 `json:"removed"`
	Unchanged int64 `json:"unchanged"`
}

// ScanStats says what pushdown saved.
type ScanStats struct {
	FragmentsScanned  int64 `json:"fragments_scanned"`
	FragmentsPruned   int64 `json:"fragments_pruned"`
	RowGroupsSelected int64 `json:"row_groups_selected"`
	RowGroupsSkipped  int64 `json:"row_groups_skipped"`
}

// Progress is the answer to the workflow's "progress" query.
type Progress struct {
	Job    string          `json:"job"`
	Stages []StageProgress `json:"stages"`
}

// StageProgress is how far one stage has come. Counts include reused shards.
type StageProgress struct {
	Name         string     `json:"name"`
	State        StageState `json:"state"`
	Shards       int        `json:"shards"`
	ShardsDone   int        `json:"shards_done"`
	ShardsReused int        `json:"shards_reused"`
	ShardsFailed int        `json:"shards_failed"`
	RowsRead     int64      `json:"rows_read"`
	RowsWritten  int64      `json:"rows_written"`
	// RowsFailed counts the rows that an error_column has kept.
	RowsFailed int64 `json:"rows_failed,omitempty"`
	// Changes says for a reader what the stage has done beyond writing rows, as in "12 computed, 340 reused".
	Changes string `json:"changes,omitempty"`
	// Bytes is the size of the stage's input, and BytesDone that of its finished shards.
	Bytes     int64 `json:"bytes"`
	BytesDone int64 `json:"bytes_done"`
	// Version is set once the stage is done.
	Version uint64 `json:"version,omitempty"`
	// Skipped is set when it is done because another run committed it.
	Skipped bool `json:"skipped,omitempty"`
}

// StageState is the phase that a stage is in.
type StageState string

// The states of a stage.
const (
	StageWaiting    StageState = "waiting"
	StagePlanning   StageState = "planning"
	StageRunning    StageState = "running"
	StageCommitting StageState = "committing"
	StageDone       StageState = "done"
	StageFailed     StageState = "failed"
	StageCancelled  StageState = "cancelled"
)
