package table

import (
	"container/list"
	"sync"

	"gocloud.dev/blob"

	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
)

// decodedFactor estimates the memory of a decoded manifest from the size of its file.
const decodedFactor = 6

// Cache keeps the most recently used manifests. A nil Cache keeps nothing.
type Cache struct {
	mu      sync.Mutex
	free    int64
	recent  list.List
	entries map[cacheKey]*list.Element
}

type cacheKey struct {
	bucket     *blob.Bucket
	uri, stamp string
}

type cacheEntry struct {
	key      cacheKey
	manifest *manifest.Manifest
	bytes    int64
}

// NewCache returns a cache of about this size.
func NewCache(bytes int64) *Cache {
	return &Cache{free: bytes, entries: map[cacheKey]*list.Element{}}
}

func (c *Cache) get(key cacheKey) *manifest.Manifest {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.entries[key]
	if element == nil {
		return nil
	}
	c.recent.MoveToFront(element)
	return element.Value.(cacheEntry).manifest
}

func (c *Cache) put(key cacheKey, m *manifest.Manifest, fileBytes int64) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[key] != nil {
		return
	}
	entry := cacheEntry{key, m, fileBytes * decodedFactor}
	c.entries[key] = c.recent.PushFront(entry)
	for c.free -= entry.bytes; c.free < 0 && c.recent.Len() > 0; {
		oldest := c.recent.Remove(c.recent.Back()).(cacheEntry)
		delete(c.entries, oldest.key)
		c.free += oldest.bytes
	}
}
