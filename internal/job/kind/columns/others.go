package columns

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// This file judges what other writers have committed since the pinned version.

func replacesRows(operation string) bool { return operation == "Overwrite" || operation == "Restore" }

// obsoleteIfReplaced marks a conflict after which the rows that a stage computed columns for are gone.
func obsoleteIfReplaced(err error, read pipeline.Read) error {
	if conflict, ok := errors.AsType[*lanceio.ConflictError](err); !ok || conflict.Retryable || !replacesRows(conflict.Operation) {
		return err
	} else if read.Version != "" {
		return &kind.Obsolete{Err: err, Remedy: "change or remove read.version"}
	}
	return &kind.Obsolete{Err: err}
}

// finalConflict finds a commit that the stage must not follow. Added are the columns that were new at its start.
func finalConflict(ctx context.Context, history lancetarget.History, write pipeline.Write, added []string) error {
	conflict := func(v lanceio.Version, reason string) error {
		return &lanceio.ConflictError{URI: write.URI, Version: v.Version, Operation: v.Operation, Reason: reason}
	}
	for _, v := range history.Commits() {
		if replacesRows(v.Operation) {
			return conflict(v, "it replaced the rows that the stage was computing columns for")
		}
	}
	clash := slices.IndexFunc(write.Columns, func(name string) bool { return slices.Contains(added, name) && history.Schema().HasField(name) })
	if clash < 0 || keepsValues(write) {
		return nil
	}
	for _, v := range history.Commits() {
		if v.Operation != "Merge" && v.Operation != "Project" {
			continue
		}
		then, err := lanceio.Open(ctx, write.URI, lanceio.AtVersion(v.Version))
		if err != nil && !errors.Is(err, lanceio.ErrNotFound) {
			return err
		}
		if err == nil && then.Schema().HasField(write.Columns[clash]) {
			return conflict(v, fmt.Sprintf("it made a column named %q, which this stage also adds", write.Columns[clash]))
		}
	}
	return nil
}

// latestLook is what a stage last saw of the dataset's latest version.
type latestLook struct {
	mu      sync.Mutex
	at      time.Time
	dataset *lanceio.Dataset
	files   map[string]bool
	history *lancetarget.History
}

// superseded reports whether a compaction, an overwrite or a restore has taken away any of these fragments, so that
// columns computed for them cannot be committed. The answer may be as old as maxAge.
func (p *plan) superseded(ctx context.Context, fragments []uint64, maxAge time.Duration) (bool, error) {
	if _, err := p.base(ctx); err != nil {
		return false, err
	}
	look := &p.latest
	look.mu.Lock()
	defer look.mu.Unlock()
	if time.Since(look.at) >= maxAge {
		if err := look.refresh(ctx, p.Stage.Write.URI); err != nil {
			return false, err
		}
	}
	isGone := func(id uint64) bool {
		return !slices.ContainsFunc(p.fragments[id].Files, func(file lanceio.DataFile) bool { return look.files[file.URI] })
	}
	if !slices.ContainsFunc(fragments, isGone) {
		return false, nil
	}
	// Deleting all of its rows also removes a fragment, and is no conflict.
	if look.history == nil {
		history, err := lancetarget.HistoryOf(ctx, look.dataset, p.Sink.Dataset.ReadVersion())
		if err != nil {
			return false, err
		}
		look.history = &history
	}
	return look.history.Has("Rewrite", "Overwrite", "Restore"), nil
}

func (l *latestLook) refresh(ctx context.Context, uri string) error {
	latest, err := lanceio.Open(ctx, uri)
	if err != nil {
		return err
	}
	if l.at = time.Now(); l.dataset != nil && l.dataset.Version() == latest.Version() {
		return nil
	}
	l.dataset, l.files, l.history = latest, map[string]bool{}, nil
	for _, fragment := range latest.Fragments() {
		for _, file := range fragment.Files {
			l.files[file.URI] = true
		}
	}
	return nil
}
