package protocol

// JobRef finds one instance of a job. It is small enough for every activity's input.
type JobRef struct {
	Name     string `json:"name"`
	Home     string `json:"home"`
	Instance int    `json:"instance"`
	// Nonce scopes the instance's receipts, file names and transactions.
	Nonce string `json:"nonce"`
}

// StageRef finds a stage's records.
type StageRef struct {
	Job    string `json:"job"`
	Name   string `json:"name"`
	Target string `json:"target"`
	// ID derives from the job's nonce, and begins the name of every file that the stage writes.
	ID string `json:"id"`
	// Round counts the times that the stage had committed in this job when it began again.
	Round int `json:"round,omitempty"`
}

// PlanRef finds one plan of a stage.
type PlanRef struct {
	Stage  StageRef `json:"stage"`
	Number int      `json:"number"`
	// ID tells it from a plan that had its number before the stage's records were removed. Early references lack it.
	ID string `json:"id,omitempty"`
}
