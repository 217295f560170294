package trial

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/parquetfile"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// standIn is a few rows of a target, as the stages so far would leave them.
type standIn struct {
	write pipeline.Write
	// rows is nil if not even the columns are known, and path is "" if there are no rows.
	rows arrow.RecordBatch
	path string
}

// standIns keeps them in a temporary folder, by their targets' URIs.
type standIns struct {
	dir    string
	latest map[string]*standIn
	paths  int
}

func (s *standIns) newPath(name string) string {
	s.paths++
	return fmt.Sprintf("%s/%d-%s", s.dir, s.paths, name)
}

// mirror is the place of a set of files, in which a glob or a folder's partition keys work as they do on the target.
func (s *standIns) mirror(uri string) string { return s.dir + "/sets" + path.Clean("/"+uri) }

func reaches(read pipeline.Read, uri string, write pipeline.Write) bool {
	if write.Format == pipeline.FormatLance {
		return storage.SamePlace(uri, write.URI)
	}
	return (read.Format == "" || read.Format == string(flow.ReadAs(write.Format))) && flow.Reaches(uri, write.URI, write.Format)
}

func reads(stage pipeline.Stage, write pipeline.Write) bool {
	return slices.ContainsFunc(stage.Read.URI, func(uri string) bool { return reaches(stage.Read, uri, write) })
}

// of returns a target's stand-in, or nil.
func (s *standIns) of(write pipeline.Write) *standIn {
	for target, standIn := range s.latest {
		if storage.SamePlace(target, write.URI) {
			return standIn
		}
	}
	return nil
}

// redirect returns a source's URIs with stand-ins in the place of targets, and without those that have no rows.
func (s *standIns) redirect(read pipeline.Read) (uris []string, isReplaced bool) {
	for _, uri := range read.URI {
		isTarget, replacement := false, ""
		for _, standIn := range s.latest {
			if !reaches(read, uri, standIn.write) {
				continue
			} else if isTarget = true; standIn.path != "" && standIn.write.Format == pipeline.FormatLance {
				replacement = standIn.path
			} else if standIn.path != "" {
				replacement = s.mirror(uri)
			}
		}
		if isReplaced = isReplaced || isTarget; !isTarget {
			uris = append(uris, uri)
		} else if replacement != "" {
			uris = append(uris, replacement)
		}
	}
	return uris, isReplaced
}

// put replaces a target's stand-in.
func (s *standIns) put(ctx context.Context, write pipeline.Write, rows arrow.RecordBatch) error {
	if earlier := s.of(write); earlier != nil {
		delete(s.latest, earlier.write.URI)
		if err := os.RemoveAll(earlier.path); err != nil {
			return err
		}
	}
	next := &standIn{write: write, rows: rows}
	if s.latest[write.URI] = next; rows == nil || rows.NumRows() == 0 {
		return nil
	}
	version := write.Params.DataStorageVersion
	if flow.LacksNullStructs(version) { // which the stand-in's own gaps need
		version = "2.1"
	}
	switch write.Format {
	case pipeline.FormatParquet:
		next.path = s.mirror(write.URI)
		return writeParquet(next.path, rows)
	case pipeline.FormatLanceFiles:
		next.path = s.mirror(write.URI)
		return writeSet(next.path, rows, version)
	}
	reader, err := array.NewRecordReader(rows.Schema(), []arrow.RecordBatch{rows})
	if err == nil {
		next.path = s.newPath("table.lance")
		_, err = lanceio.Write(ctx, next.path, reader, lanceio.Create, lanceio.WriteParams{DataStorageVersion: version})
	}
	return err
}

func writeParquet(folder string, rows arrow.RecordBatch) error {
	stored, err := parquetfile.Storable(rows.Schema())
	if err != nil {
		return err
	}
	var data bytes.Buffer
	file, err := parquetfile.NewWriter(&data, stored, parquetfile.Options{})
	if err == nil {
		err = file.Write(rows)
	}
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), os.MkdirAll(folder, 0o700), os.WriteFile(folder+"/part-00000.parquet", data.Bytes(), 0o600))
}

// writeSet stores one standalone file, and as much of a manifest as readers ask for.
func writeSet(folder string, rows arrow.RecordBatch, version string) error {
	const name = "part-00000.lance"
	var data bytes.Buffer
	file, err := lanceio.NewFileWriter(&data, rows.Schema(), version)
	if err != nil {
		return err
	}
	defer file.Abort()
	if err = file.Write(rows); err == nil {
		err = file.Close()
	}
	if err != nil {
		return err
	}
	type object = map[string]any
	manifest, err := json.Marshal(object{
		"format_version": 1, "version": 1, "rows": rows.NumRows(), "files": []object{{"name": name, "rows": rows.NumRows(), "size": data.Len()}},
	})
	return errors.Join(err, os.MkdirAll(folder, 0o700), os.WriteFile(folder+"/"+name, data.Bytes(), 0o600), os.WriteFile(folder+"/_manifest.json", manifest, 0o600))
}

// explain makes an error name the targets that the user knows, and not their stand-ins.
func (s *standIns) explain(err error) error {
	message := err.Error()
	for target, standIn := range s.latest {
		if standIn.path != "" {
			message = strings.ReplaceAll(message, standIn.path, target)
		}
	}
	return reworded{err, strings.ReplaceAll(message, s.mirror(""), "/")}
}

type reworded struct {
	cause   error
	message string
}

func (e reworded) Error() string { return e.message }
func (e reworded) Unwrap() error { return e.cause }
