package storage

import "context"

// Sub returns the folder dir of store as a store of its own.
func Sub(store Store, dir string) Store {
	if dir = folderKey(dir); dir == "" {
		return store
	}
	return subStore{store, dir}
}

type subStore struct {
	parent Store
	dir    string
}

func (s subStore) URI(key string) string { return s.parent.URI(joinKey(s.dir, key)) }

func (s subStore) Stat(ctx context.Context, key string) (Info, error) {
	info, err := s.parent.Stat(ctx, joinKey(s.dir, key))
	if err == nil {
		info.Key = key
	}
	return info, err
}

func (s subStore) List(ctx context.Context, dir string) ([]Info, error) {
	entries, err := s.parent.List(ctx, joinKey(s.dir, folderKey(dir)))
	return s.relative(entries), err
}

func (s subStore) Open(ctx context.Context, key string, size int64) (Reader, error) {
	return s.parent.Open(ctx, joinKey(s.dir, key), size)
}

func (s subStore) Create(ctx context.Context, key string, options WriteOptions) (Writer, error) {
	return s.parent.Create(ctx, joinKey(s.dir, key), options)
}

func (s subStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	return s.parent.PutIfAbsent(ctx, joinKey(s.dir, key), data)
}

func (s subStore) Copy(ctx context.Context, dst, src string) error {
	return s.parent.Copy(ctx, joinKey(s.dir, dst), joinKey(s.dir, src))
}

func (s subStore) Delete(ctx context.Context, key string) error {
	return s.parent.Delete(ctx, joinKey(s.dir, key))
}

func (s subStore) walk(ctx context.Context, dir string) ([]Info, bool, error) {
	objects, flat, err := walkFlat(ctx, s.parent, joinKey(s.dir, folderKey(dir)))
	return s.relative(objects), flat, err
}

func (s subStore) readAll(ctx context.Context, key string) ([]byte, error) {
	return ReadAll(ctx, s.parent, joinKey(s.dir, key))
}

func (s subStore) relative(entries []Info) []Info {
	for i := range entries {
		entries[i].Key = entries[i].Key[len(s.dir)+1:]
	}
	return entries
}
