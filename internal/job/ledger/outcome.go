package ledger

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/pipeline"
)

const outcomeDir = "outcome"

// Claim announces a commit before it is attempted. From then on it may land at any time,
// so its files stay until it is known to be dead or another claim has landed.
type Claim struct {
	// Number is the claim's place in the stage's outcome log.
	Number int `json:"-"`
	// Position and Definition identify the stage as the pipeline had it.
	Position   int    `json:"position"`
	Definition string `json:"definition"`
	// Format and Mode are those of the stage's write block.
	Format string            `json:"format"`
	Mode   pipeline.ModeKind `json:"mode"`
	// Repeatable is set if running the stage again only takes in what has changed. Early claims lack it.
	Repeatable bool `json:"repeatable,omitempty"`
	// ReadVersion is the target's version at planning. The commit can only lie above it.
	ReadVersion uint64 `json:"read_version"`
	// Attempts are the attempts whose files and assets the commit names.
	Attempts []string `json:"attempts"`
	// Files are some of the data files, to recognise the commit by when history has gaps.
	Files []string `json:"files"`
	// Run is the run that made the claim, and Input what its plan read. Early claims have neither.
	Run   string `json:"run,omitempty"`
	Input *Input `json:"input,omitempty"`
	// Result lacks only what the commit itself decides.
	Result pipeline.StageResult `json:"result"`
}

// Input is the state of a stage's source when it was planned.
type Input struct {
	// Table, Version and Columns are set for a Lance dataset, and Explicit if the pipeline named the version.
	Table    string   `json:"table,omitempty"`
	Version  uint64   `json:"version,omitempty"`
	Columns  []string `json:"columns"`
	Explicit bool     `json:"explicit,omitempty"`
	// Stamps holds eight bytes of a hash for each file or fragment.
	Stamps []byte `json:"stamps"`
}

// Done is the end of a stage that committed, or had nothing to commit.
type Done struct {
	Claim int `json:"claim"`
	// Unsure is set when one of several claims landed, and history no longer tells which.
	Unsure bool `json:"unsure,omitempty"`
	// Unrecorded is set when the claim that landed is not in the log, which was copied before that claim was made.
	// Nothing then says which attempts won.
	Unrecorded bool                 `json:"unrecorded,omitempty"`
	Result     pipeline.StageResult `json:"result"`
}

// entry is one record of the outcome log. Done and Abandoned close the log.
type entry struct {
	Claim     *Claim `json:"claim,omitempty"`
	Done      *Done  `json:"done,omitempty"`
	Abandoned bool   `json:"abandoned,omitempty"`
}

// Outcome is the state of a stage's outcome log. Each entry takes the next number by
// create-if-absent, so a claim and an abandonment can never both succeed.
type Outcome struct {
	Claims    []Claim
	Done      *Done
	Abandoned bool
	dead      map[int]bool
	entries   int
}

// Closed reports whether the stage is done or abandoned.
func (o *Outcome) Closed() bool { return o.Done != nil || o.Abandoned }

// Live returns the claims that may have landed or may yet land.
func (o *Outcome) Live() []Claim {
	return slices.DeleteFunc(slices.Clone(o.Claims), func(claim Claim) bool { return o.dead[claim.Number] })
}

// Claim returns the claim with this number, or nil.
func (o *Outcome) Claim(number int) *Claim {
	if i := slices.IndexFunc(o.Claims, func(claim Claim) bool { return claim.Number == number }); i >= 0 {
		return &o.Claims[i]
	}
	return nil
}

// Landed returns the claim of a stage that is done.
func (o *Outcome) Landed() *Claim { return o.Claim(o.Done.Claim) }

// keeps returns whether an attempt's output must stay. All of an open stage's would go if it were abandoned.
func (o *Outcome) keeps() func(attempt string) bool {
	if o.Done != nil && o.Done.Unrecorded {
		return func(string) bool { return true }
	}
	claims := o.Live() // a stage that added no version has not ruled the others out
	if o.Done != nil && o.Done.Result.Committed && !o.Done.Unsure {
		claims = []Claim{*o.Landed()}
	}
	kept := map[string]bool{}
	for _, claim := range claims {
		for _, attempt := range claim.Attempts {
			kept[attempt] = true
		}
	}
	return func(attempt string) bool { return kept[attempt] }
}

// TransactionUUID is shared by all of a stage's claims, so that at most one of them lands.
func TransactionUUID(stageID string) string {
	return uuid.NewSHA1(uuid.NameSpaceOID, []byte("lanceflow/"+stageID)).String()
}

// Outcome reads the stage's outcome log.
func (s *Stage) Outcome(ctx context.Context) (*Outcome, error) {
	infos, err := s.store.List(ctx, outcomeDir)
	if err != nil {
		return nil, err
	}
	outcome := &Outcome{dead: map[int]bool{}}
	for _, info := range infos {
		name, dead := strings.CutSuffix(strings.TrimSuffix(path.Base(info.Key), ".json"), "-dead")
		if number, err := strconv.Atoi(name); err == nil && dead {
			outcome.dead[number] = true
		} else if err == nil {
			outcome.entries = max(outcome.entries, number)
		}
	}
	for number := 1; number <= outcome.entries; number++ {
		e, err := get[entry](ctx, s.store, numbered(outcomeDir, number)+".json")
		if err != nil {
			return nil, err
		}
		outcome.add(number, e)
	}
	if outcome.Done != nil && outcome.Claim(outcome.Done.Claim) == nil {
		return nil, fmt.Errorf("the outcome in %s names a claim that it lacks", s.URI())
	}
	return outcome, nil
}

func (o *Outcome) add(number int, e entry) {
	o.entries = max(o.entries, number)
	switch {
	case e.Claim != nil:
		e.Claim.Number = number
		o.Claims = append(o.Claims, *e.Claim)
	case e.Done != nil:
		o.Done = e.Done
	case e.Abandoned:
		o.Abandoned = true
	}
}

// append adds e to the log, unless the log closes or settled holds first, and returns the log.
func (s *Stage) append(ctx context.Context, e entry, settled func(*Outcome) bool) (*Outcome, error) {
	outcome, err := s.Outcome(ctx)
	for err == nil && !outcome.Closed() && !settled(outcome) {
		var stored entry
		number := outcome.entries + 1
		if stored, err = create(ctx, s.store, numbered(outcomeDir, number)+".json", e); err == nil {
			outcome.add(number, stored)
		}
	}
	return outcome, err
}

// Claim announces a commit and returns its number. The number is 0 if the stage is closed.
func (s *Stage) Claim(ctx context.Context, claim Claim) (int, *Outcome, error) {
	digest, number := definition.Hash(claim), 0
	outcome, err := s.append(ctx, entry{Claim: &claim}, func(o *Outcome) bool {
		for _, live := range o.Live() {
			if definition.Hash(live) == digest {
				number = live.Number
			}
		}
		return number != 0
	})
	return number, outcome, err
}

// MarkDead records that a claim met a conflict which every attempt at it must meet too.
func (s *Stage) MarkDead(ctx context.Context, claim int) error {
	_, err := create(ctx, s.store, numbered(outcomeDir, claim)+"-dead.json", true)
	return err
}

// Complete closes the stage as done, unless it is closed.
func (s *Stage) Complete(ctx context.Context, done Done) (*Outcome, error) {
	outcome, err := s.append(ctx, entry{Done: &done}, func(o *Outcome) bool { return o.Claim(done.Claim) == nil })
	if err == nil && !outcome.Closed() {
		return nil, failure.MissingCoverage.Errorf("the job's records in %s were removed while it committed version %d", s.URI(), done.Result.Version)
	}
	return outcome, err
}

// Abandon closes the stage as abandoned, unless it is closed or has a live claim.
func (s *Stage) Abandon(ctx context.Context) (*Outcome, error) {
	mayCommit := func(o *Outcome) bool { return len(o.Live()) > 0 }
	outcome, err := s.append(ctx, entry{Abandoned: true}, mayCommit)
	if !storage.IsFull(err) {
		return outcome, err
	}
	// No commit names these records, so they can make room before the stage is closed.
	for _, dir := range []string{checkpointsRoot, receiptsDir, plansDir} {
		if err := storage.DeleteAll(ctx, s.store, dir); err != nil {
			return nil, err
		}
	}
	return s.append(ctx, entry{Abandoned: true}, mayCommit)
}
