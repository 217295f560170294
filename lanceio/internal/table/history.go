package table

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// Operation is the kind of a transaction, under the name that official Lance gives it.
type Operation string

// The operations. Unknown stands for a transaction that is missing, damaged or of a later kind.
const (
	Append            Operation = "Append"
	Delete            Operation = "Delete"
	Overwrite         Operation = "Overwrite"
	CreateIndex       Operation = "CreateIndex"
	Rewrite           Operation = "Rewrite"
	Merge             Operation = "Merge"
	Restore           Operation = "Restore"
	ReserveFragments  Operation = "ReserveFragments"
	Update            Operation = "Update"
	Project           Operation = "Project"
	UpdateConfig      Operation = "UpdateConfig"
	DataReplacement   Operation = "DataReplacement"
	UpdateMemWalState Operation = "UpdateMemWalState"
	Clone             Operation = "Clone"
	UpdateBases       Operation = "UpdateBases"
	Unknown           Operation = "Unknown"
)

// MovesRowsProperty marks a Merge of ours that also does what an Update does. No kind of transaction says both.
const MovesRowsProperty = "lanceflow.moves_rows"

// ChangesData reports whether a scan may give other rows or columns after the operation, order aside.
func (o Operation) ChangesData() bool {
	return !slices.Contains([]Operation{CreateIndex, Rewrite, ReserveFragments, UpdateConfig, UpdateBases}, o)
}

// Change sums up one version and the transaction that made it. It is small, so a long history fits in memory.
type Change struct {
	Version    uint64
	Time       time.Time
	Rows       int64
	UUID       string
	Operation  Operation
	Properties map[string]string
	// Emptied are the fragments that lost their last row, and Touched those whose rows or files were rewritten.
	Emptied, Touched []uint64
	// MovesRows is set when rows of the Touched fragments went to new ones.
	MovesRows bool
	// Columns are the top-level columns after a Merge or Project.
	Columns []string
	// ConfigKeys were set or removed. AllConfig is set when the whole configuration was replaced.
	ConfigKeys []string
	AllConfig  bool
}

// History describes the listed versions above this one, leaving out any that clean-up has removed since.
func (t *Table) History(ctx context.Context, l *Listing, after uint64) ([]*Change, error) {
	changes, _, err := t.history(ctx, l, after)
	return changes, err
}

// history also returns the latest manifest, if it read that.
func (t *Table) history(ctx context.Context, l *Listing, after uint64) (_ []*Change, latest *manifest.Manifest, _ error) {
	changes, err := gather(ctx, l.After(after), func(ctx context.Context, version uint64) (*Change, error) {
		m, err := t.readListed(ctx, l, version)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		if version == l.Latest() {
			latest = m
		}
		return t.describe(ctx, m)
	})
	return slices.DeleteFunc(changes, func(c *Change) bool { return c == nil }), latest, err
}

func (t *Table) describe(ctx context.Context, m *manifest.Manifest) (*Change, error) {
	c := &Change{Version: m.Version, Time: m.Timestamp.AsTime(), Rows: m.LiveRows(), Operation: Unknown}
	_, c.UUID, _ = manifest.ParseTransactionName(m.TransactionFile)
	if c.fill(m.Transaction) || m.TransactionFile == "" {
		return c, nil
	}
	data, err := storage.ReadAll(ctx, t.Store, manifest.TransactionsDir+"/"+m.TransactionFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	c.fill(data)
	return c, nil
}

// fill adds what an encoded transaction says, and reports whether it could be decoded.
func (c *Change) fill(data []byte) bool {
	var txn tablepb.Transaction
	if len(data) == 0 || proto.Unmarshal(data, &txn) != nil {
		return false
	}
	c.UUID, c.Properties = txn.Uuid, txn.Properties
	switch op := txn.Operation.(type) {
	case *tablepb.Transaction_Append:
		c.Operation = Append
	case *tablepb.Transaction_Delete:
		c.Operation, c.Emptied = Delete, op.Delete.GetRemovedFragments()
	case *tablepb.Transaction_Overwrite:
		c.Operation, c.ConfigKeys = Overwrite, slices.Collect(maps.Keys(op.Overwrite.GetConfig()))
	case *tablepb.Transaction_CreateIndex:
		c.Operation = CreateIndex
	case *tablepb.Transaction_Rewrite:
		c.Operation, c.MovesRows, c.Touched = Rewrite, true, fragmentIDs(op.Rewrite.GetOldFragments())
		for _, group := range op.Rewrite.GetGroups() {
			c.Touched = append(c.Touched, fragmentIDs(group.OldFragments)...)
		}
	case *tablepb.Transaction_Merge:
		c.Operation, c.Columns = Merge, columnNames(op.Merge.GetFields())
		c.MovesRows = txn.Properties[MovesRowsProperty] != ""
	case *tablepb.Transaction_Restore:
		c.Operation = Restore
	case *tablepb.Transaction_ReserveFragments:
		c.Operation = ReserveFragments
	case *tablepb.Transaction_Update:
		c.Operation, c.Emptied = Update, op.Update.GetRemovedFragments()
		c.Touched = append(fragmentIDs(op.Update.GetUpdatedFragments()), c.Emptied...)
		c.MovesRows = len(op.Update.GetNewFragments()) > 0 && op.Update.GetMode() != tablepb.Update_REWRITE_COLUMNS
	case *tablepb.Transaction_Project:
		c.Operation, c.Columns = Project, columnNames(op.Project.GetFields())
	case *tablepb.Transaction_UpdateConfig:
		c.Operation, c.AllConfig = UpdateConfig, op.UpdateConfig.GetConfig().GetReplaceAll()
		c.ConfigKeys = slices.AppendSeq(op.UpdateConfig.GetRemoved(), maps.Keys(op.UpdateConfig.GetSet()))
		for _, entry := range op.UpdateConfig.GetConfig().GetEntries() {
			c.ConfigKeys = append(c.ConfigKeys, entry.Key)
		}
	case *tablepb.Transaction_DataReplacement:
		c.Operation = DataReplacement
		for _, group := range op.DataReplacement.GetGroups() {
			c.Touched = append(c.Touched, group.Fragment)
		}
	case *tablepb.Transaction_UpdateMemWalState:
		c.Operation = UpdateMemWalState
	case *tablepb.Transaction_Clone:
		c.Operation = Clone
	case *tablepb.Transaction_UpdateBases:
		c.Operation = UpdateBases
	}
	return true
}

func fragmentIDs(fragments []*tablepb.Fragment) []uint64 {
	ids := make([]uint64, len(fragments))
	for i, f := range fragments {
		ids[i] = f.Id
	}
	return ids
}

func columnNames(fields []*filepb.Field) []string {
	var names []string
	for _, f := range fields {
		if f.ParentId < 0 {
			names = append(names, f.Name)
		}
	}
	return names
}

// firstMissing returns the lowest version above after that changes lack, or 0 if they follow on without a gap.
func firstMissing(changes []*Change, after uint64) uint64 {
	for _, c := range changes {
		if after++; c.Version != after {
			return after
		}
	}
	return 0
}
