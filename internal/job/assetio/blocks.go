package assetio

import (
	"context"
	"fmt"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// packStepBytes is larger than chunkBytes because one asset at a time is streamed into a block,
// and an object store serves a long range over several connections.
const packStepBytes = 32 << 20

// block is an object that holds assets end to end, with nothing between them.
type block struct {
	storage.Writer
	name, uri string
	size      int64
}

type opened struct {
	content
	err error
}

// pack appends assets to blocks in order, while those that follow are being fetched.
func (w *Writer) pack(tasks []*task) error {
	ctx, cancel := context.WithCancel(w.ctx)
	var ahead []chan opened // for the next tasks that are in files
	defer func() {
		cancel()
		for _, result := range ahead {
			(<-result).close()
		}
	}()
	unstarted := tasks
	for _, t := range tasks {
		for ; len(unstarted) > 0 && len(ahead) < w.options.MaxInFlight; unstarted = unstarted[1:] {
			if next := unstarted[0]; next.inFile() {
				result := make(chan opened, 1)
				ahead = append(ahead, result)
				go func() {
					source, err := next.open(ctx)
					result <- opened{source, err}
				}()
			}
		}
		var source opened
		if t.inFile() {
			source, ahead = <-ahead[0], ahead[1:]
		} else {
			source.content, source.err = t.open(ctx)
		}
		err := w.unlessMissing(t, source.err)
		if source.err == nil {
			err = columnError(t.column, w.appendToBlock(t, source.content))
			source.close()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) appendToBlock(t *task, source content) error {
	if w.block != nil && source.size > 0 && w.block.size+source.size > w.options.TargetBytes {
		if err := w.finishBlock(); err != nil {
			return err
		}
	}
	if w.block == nil {
		name := fmt.Sprintf("block-%05d.bin", w.files)
		uri := w.dir.URI(name)
		w.files++
		out, err := w.dir.Create(w.ctx, name, w.options.Upload.SizedFor(uri, max(w.options.TargetBytes, source.size)))
		if err != nil {
			return err
		}
		w.block = &block{Writer: out, name: name, uri: uri}
	}
	t.stored, t.offset, t.size = w.block.uri, w.block.size, source.size
	w.block.size += source.size
	return source.copyTo(w.block.Writer, packStepBytes)
}

func (w *Writer) finishBlock() error {
	if w.block == nil {
		return nil
	}
	finished := w.block
	w.block = nil
	w.summary.addObject(finished.name, finished.size)
	return finished.Commit()
}
