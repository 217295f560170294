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
package ledger

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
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

	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/storage"
)

// Folder is the ledger's folder in a target.
const Folder = "_jobs"

// formatVersion covers every record and the layout above.
const formatVersion = 1

type envelope[T any] struct {
	Format int `json:"format"`
	Record T   `json:"record"`
}

func get[T any](ctx context.Context, store storage.Store, key string) (T, error) {
	var record T
	data, err := storage.ReadAll(ctx, store, key)
	if err != nil {
		return record, err
	}
	var raw envelope[json.RawMessage]
	if err = json.Unmarshal(data, &raw); err == nil {
		if raw.Format != formatVersion {
			return record, failure.Unsupported.Errorf("%s has job format %d, and this lanceflow reads %d: upgrade it", store.URI(key), raw.Format, formatVersion)
		}
		decoder := json.NewDecoder(bytes.NewReader(raw.Record))
		decoder.UseNumber()
		err = decoder.Decode(&record)
	}
	if err != nil {
		return record, &damagedError{failure.BadInput.Errorf("the job record %s is damaged: %w", store.URI(key), err)}
	}
	return record, nil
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
	data, err := json.Marshal(envelope[T]{formatVersion, record})
	if err != nil {
		return record, err
	}
	if err = store.PutIfAbsent(ctx, key, data); errors.Is(err, fs.ErrExist) {
		return get[T](ctx, store, key)
	}
	return record, err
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

// Digest returns 32 hexadecimal digits that stand for the JSON form of values.
func Digest(values ...any) string {
	data, err := json.Marshal(values)
	if err != nil {
		panic(fmt.Sprintf("digest of a value that is not data: %v", err))
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

func randomID() string {
	var id [8]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

var unsafeInNames = regexp.MustCompile(`[^A-Za-z0-9-]+`)

// FileName turns a job's name, which is any text, into a readable file name of its own.
func FileName(job string) string {
	readable := strings.Trim(unsafeInNames.ReplaceAllString(job, "-"), "-")
	return strings.TrimPrefix(readable[:min(len(readable), 40)]+"-"+Digest(job)[:12], "-")
}
