// Package ledger keeps a job's records in storage, under _jobs/ in its targets.
// They, not Temporal's history, say what is finished. Every record is immutable and is
// created only if absent, so any activity may run twice, late, or beside another runner.
//
// In each of a job's targets:
//
//	_jobs/JOB/instances/N/job.json        the Nth job of this name here, and its nonce
//	_jobs/JOB/instances/N/stage-ID.json   where one of its stages works
//	_jobs/JOB/instances/N/end.json        its result, or that it was abandoned
//	_jobs/JOB/requests/RUN.json           which instance a run works on
//	_jobs/JOB/stages/ID/outcome/N.json    a stage's commit claims, then done or abandoned
//	_jobs/JOB/stages/ID/places/….json     folders that its shards write in
//	_jobs/JOB/stages/ID/work/             plans, receipts and checkpoints, removed by clean-up
//	_jobs/recent/JOB.N.json               the last jobs that ended here, whose records are whole
//	_jobs/forgotten/….json                hashes of the runs, jobs and stages whose records are gone
package ledger

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/definition"
)

// Folder is the ledger's folder in a target.
const Folder = "_jobs"

// formatVersion covers every record and the layout above.
const formatVersion = 1

type envelope[T any] struct {
	Format int `json:"format"`
	Record T   `json:"record"`
}

var envelopeStart = fmt.Appendf(nil, `{"format":%d,"record":`, formatVersion)

func get[T any](ctx context.Context, store storage.Store, key string) (record T, err error) {
	err = read(ctx, store, key, &record)
	return record, err
}

func read(ctx context.Context, store storage.Store, key string, into any) error {
	data, err := storage.ReadAll(ctx, store, key)
	if err != nil {
		return err
	}
	var raw envelope[json.RawMessage]
	// A plan may have megabytes, and parsing its envelope would double the cost of reading it.
	if rest, isOurs := bytes.CutPrefix(data, envelopeStart); isOurs && bytes.HasSuffix(rest, []byte("}")) {
		err = Decode(rest[:len(rest)-1], into)
	} else if err = json.Unmarshal(data, &raw); err == nil {
		if raw.Format != formatVersion {
			return failure.Unsupported.Errorf("%s has job format %d, and this lanceflow reads %d: upgrade it", store.URI(key), raw.Format, formatVersion)
		}
		err = Decode(raw.Record, into)
	}
	if err != nil {
		return &damagedError{failure.BadInput.Errorf("the job record %s is damaged: %w", store.URI(key), err)}
	}
	return nil
}

// Decode reads a record, or a part of one that was kept raw. Numbers keep their digits, on which hashes depend.
func Decode(data json.RawMessage, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(into)
}

type damagedError struct{ error }

func (e *damagedError) Unwrap() error { return e.error }

// Lost reports whether err says that a record is absent or unreadable for good.
func Lost(err error) bool {
	_, damaged := errors.AsType[*damagedError](err)
	return damaged || errors.Is(err, fs.ErrNotExist)
}

// find is get for a record that may be absent.
func find[T any](ctx context.Context, store storage.Store, key string) (*T, error) {
	record, err := get[T](ctx, store, key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return &record, err
}

// create stores record unless key exists, and returns what the key then holds.
// The caller learns whether it won from the content, since "exists" may refer to its own write.
func create[T any](ctx context.Context, store storage.Store, key string, record T) (T, error) {
	if stored, err := put(ctx, store, key, record); stored || err != nil {
		return record, err
	}
	return get[T](ctx, store, key)
}

// put reports false if key exists.
func put(ctx context.Context, store storage.Store, key string, record any) (bool, error) {
	data, err := json.Marshal(envelope[any]{formatVersion, record})
	if err == nil {
		err = store.PutIfAbsent(ctx, key, data)
	}
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}

// numbers lists the numbered records or folders in dir, in order.
func numbers(ctx context.Context, store storage.Store, dir string) ([]int, error) {
	infos, err := store.List(ctx, dir)
	var found []int
	for _, info := range infos {
		if n, err := strconv.Atoi(strings.TrimSuffix(path.Base(info.Key), ".json")); err == nil {
			found = append(found, n)
		}
	}
	slices.Sort(found)
	return found, err
}

func numbered(dir string, n int) string { return fmt.Sprintf("%s/%06d", dir, n) }

func randomID() string {
	var id [8]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

var unsafeInNames = regexp.MustCompile(`[^A-Za-z0-9-]+`)

// FileName turns a job's name, which is any text, into a readable file name of its own.
func FileName(job string) string {
	readable := strings.Trim(unsafeInNames.ReplaceAllString(job, "-"), "-")
	return strings.TrimPrefix(readable[:min(len(readable), 40)]+"-"+definition.Hash(job)[:12], "-")
}
