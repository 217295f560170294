package sink

import (
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/spool"
	"github.com/lanceflow/lanceflow/internal/storage"
)

// Part is the computed rows of a range of a fragment, in the scratch folder.
type Part struct {
	// Rows has the new columns and the addresses.
	Rows spool.File `json:"rows,omitzero"`
	// Read is a 64-bit Roaring bitmap of the addresses that were read, when some columns exist already.
	Read spool.File `json:"read,omitzero"`
}

func (p *Part) files() (files []spool.File) {
	if p != nil {
		for _, file := range []spool.File{p.Rows, p.Read} {
			if file.Name != "" {
				files = append(files, file)
			}
		}
	}
	return files
}

type partWriter struct {
	ctx   context.Context
	store storage.Store
	name  string
	rows  *spool.Writer
	read  *readRows
}

func (s *Sink) newPartWriter(ctx context.Context, attempt Attempt, read *readRows) (rowWriter, error) {
	store, err := storage.Open(ctx, attempt.Scratch)
	return &partWriter{ctx, store, attempt.Name, spool.NewWriter(ctx, store, attempt.Name+".arrow", s.upload()), read}, err
}

func (w *partWriter) write(batch arrow.RecordBatch) error { return w.rows.Write(batch) }
func (w *partWriter) abort()                              { w.rows.Abort() }

func (w *partWriter) finish(output *Output) (err error) {
	output.Part = &Part{}
	if output.Part.Rows, err = w.rows.Commit(); err != nil || w.read == nil || w.read.IsEmpty() {
		return err
	}
	w.read.RunOptimize()
	bitmap, err := w.read.MarshalBinary()
	if err != nil {
		return err
	}
	output.Part.Read = spool.File{Name: w.name + ".read", Size: int64(len(bitmap))}
	return storage.Put(w.ctx, w.store, output.Part.Read.Name, bitmap)
}

// Assemble writes a fragment's file from the outputs of its shards, in order. Without any, it fills every row.
func (s *Sink) Assemble(ctx context.Context, attempt Attempt, fragment uint64, shards []Output) (Output, error) {
	var output Output
	store, err := storage.Open(ctx, attempt.Scratch)
	if err != nil {
		return output, err
	}
	read := &readRows{}
	for _, shard := range shards {
		attempt.ComputedBytes += shard.Part.Rows.Size
		if err := addRead(ctx, store, shard.Part.Read.Name, read); err != nil {
			return output, err
		}
	}
	w, err := s.newColumnWriter(ctx, attempt, fragment, read)
	if err != nil {
		return output, err
	}
	for _, shard := range shards {
		if err == nil {
			err = spool.Read(ctx, store, shard.Part.Rows, w.write)
		}
	}
	if err == nil {
		err = w.finish(&output)
	}
	if err != nil {
		w.abort()
	}
	return output, err
}

func addRead(ctx context.Context, store storage.Store, name string, read *readRows) error {
	if name == "" {
		return nil
	}
	data, err := storage.ReadAll(ctx, store, name)
	if err != nil {
		return err
	}
	var part readRows
	if err := part.UnmarshalBinary(data); err != nil {
		return fmt.Errorf("reading %s: %w", store.URI(name), err)
	}
	read.Or(&part)
	return nil
}
