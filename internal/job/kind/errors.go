package kind

import "errors"

// ErrSuperseded says that a unit's output could not be committed any more. The other units go on, and
// [Plan.ExplainGap] then asks for a new plan.
var ErrSuperseded = errors.New("the target has moved on from this unit")

// Refusal is the target's state ruling a claim out for good. Nothing was published.
type Refusal struct{ Err error }

func (e *Refusal) Error() string { return e.Err.Error() }
func (e *Refusal) Unwrap() error { return e.Err }

// Obsolete says that no plan which builds on the stage's work so far can commit, so the engine abandons that work.
type Obsolete struct {
	Err error
	// Remedy is what the user must do before the stage can start over, if anything.
	Remedy string
}

func (e *Obsolete) Error() string { return e.Err.Error() }
func (e *Obsolete) Unwrap() error { return e.Err }

// Doubt says that someone's clean-up has left it unknown, for good, whether a claim has landed.
type Doubt struct {
	Err error
	// Harmless is set if doing the stage again is right either way.
	Harmless bool
}

func (e *Doubt) Error() string {
	return e.Err.Error() + "; look at the dataset, and pass --fresh to start over: as it is if the stage's rows are absent, and without the stage if they are there"
}
func (e *Doubt) Unwrap() error { return e.Err }
