package write

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// operation is what one mode of writing owes its plan and its commit. To add a mode, write a type and list it in [Plan.setMode].
type operation interface {
	// planSchema sets the columns that the data files will hold.
	planSchema(source *arrow.Schema, read *manifest.Manifest, params Params) error
	// checkFiles refuses files that it cannot commit, and reports whether they call for a new version.
	checkFiles(files []File) (changes bool, err error)
	// identify notes the trace by which a search can find the commit after a clean-up.
	identify(id *table.Identity)
	// finalConflict finds a commit of another writer's that planning again would not get past, and conflict any other.
	finalConflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict
	conflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict
	// apply changes next, and returns the transaction that says so. It runs once for each attempt of c.
	apply(ctx context.Context, c *commit, latest, next *manifest.Manifest, since []*table.Change) (*tablepb.Transaction, error)
}

// traits are what the code that operations share must know of one. The zero value writes no files to an existing dataset.
type traits struct {
	// replacesAll keeps nothing of the dataset, so it may create one and register bases. mustCreate refuses one that exists.
	replacesAll, mustCreate bool
	// writesRows makes each file a new fragment, and writesColumns gives existing fragments one file each.
	writesRows, writesColumns bool
	// updates may delete rows, add columns beside rows, write no files, and create the dataset.
	updates bool
	// compacts takes its columns and rows from the dataset.
	compacts bool
}

// setMode is the one place that maps a mode to its operation.
func (p *Plan) setMode(mode Mode) error {
	switch p.Mode = mode; mode {
	case Create, Overwrite:
		p.op, p.traits = overwrite{p}, traits{writesRows: true, replacesAll: true, mustCreate: mode == Create}
	case Append:
		p.op, p.traits = appendRows{p}, traits{writesRows: true}
	case AddColumns:
		p.op, p.traits = addColumns{p}, traits{writesColumns: true}
	case Update:
		p.op, p.traits = update{p}, traits{writesRows: true, updates: true}
	case Rewrite:
		p.op, p.traits = rewrite{p}, traits{writesRows: true, compacts: true}
	default:
		return failure.Invalid.Errorf("unknown write mode %q", mode)
	}
	return nil
}
