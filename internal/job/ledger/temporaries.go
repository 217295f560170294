package ledger

import (
	"context"
	"path"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// unfinishedPrefix begins the name of a write that storage has not completed.
const unfinishedPrefix = ".tmp-"

// Temporaries lists the unfinished writes of records and commits in a target. A killed process leaves
// them outside any stage's places, where no sweep looks. Those in a work folder go with that folder.
func Temporaries(ctx context.Context, target string) ([]Leftover, error) {
	store, err := storage.Open(ctx, target)
	if err != nil {
		return nil, err
	}
	infos, err := storage.Walk(ctx, store, Folder)
	if err != nil {
		return nil, err
	}
	for _, dir := range []string{"", "_versions", "_transactions", "_changes"} {
		listed, err := store.List(ctx, dir)
		if err != nil {
			return nil, err
		}
		infos = append(infos, listed...)
	}
	var leftovers []Leftover
	for _, info := range infos {
		name, unfinished := strings.CutPrefix(path.Base(info.Key), unfinishedPrefix)
		// The target's own folder may hold anybody's files.
		ours := strings.Contains(info.Key, "/") || strings.HasPrefix(name, "_manifest.json") || strings.HasPrefix(name, "part-")
		if unfinished && ours && !info.IsDir && !strings.Contains(info.Key, "/"+workDir+"/") {
			leftovers = append(leftovers, fileLeftover(store, info))
		}
	}
	return leftovers, nil
}
