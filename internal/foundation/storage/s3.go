package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"gocloud.dev/blob/s3blob"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

var (
	s3Endpoint      = setting{"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"}
	s3Region        = setting{"AWS_REGION", "AWS_DEFAULT_REGION"}
	s3KeyID         = setting{"AWS_ACCESS_KEY_ID"}
	s3Secret        = setting{"AWS_SECRET_ACCESS_KEY"}
	s3Token         = setting{"AWS_SESSION_TOKEN", "AWS_TOKEN"}
	s3Profile       = setting{"AWS_PROFILE"}
	s3Anonymous     = setting{"AWS_SKIP_SIGNATURE"}
	s3VirtualHosted = setting{"AWS_VIRTUAL_HOSTED_STYLE_REQUEST"}
	s3Encryption    = setting{"AWS_SERVER_SIDE_ENCRYPTION"}
	s3KMSKey        = setting{"AWS_SSE_KMS_KEY_ID"}
	s3BucketKey     = setting{"AWS_SSE_BUCKET_KEY_ENABLED"}
	s3CustomerKey   = setting{"AWS_SSE_CUSTOMER_KEY_BASE64"}
	s3RequestPayer  = setting{"AWS_REQUEST_PAYER"}
	s3Checksum      = setting{"AWS_CHECKSUM_ALGORITHM"}

	s3Settings = []setting{
		s3Endpoint, s3Region, s3KeyID, s3Secret, s3Token, s3Profile, s3Anonymous, s3VirtualHosted, s3Encryption, s3KMSKey,
		s3BucketKey, s3CustomerKey, s3RequestPayer, s3Checksum,
	}
)

const (
	s3FallbackRegion = "us-east-1"
	// renewalMargin is how long before their end credentials are renewed, so that none expire on a request's way.
	renewalMargin = time.Minute
)

func dialS3(ctx context.Context, bucket string, s settings) (*connection, error) {
	options, err := s3Options(ctx, bucket, s)
	if err != nil {
		return nil, err
	}
	custom := options.BaseEndpoint != nil
	if !custom {
		// Like official Lance, reach a bucket in any region, whichever one is configured.
		if options.Region, err = bucketRegion(ctx, s3.New(options), bucket); err != nil {
			return nil, err
		}
	}
	client := s3.New(options)
	opened, err := s3blob.OpenBucket(ctx, client, bucket, nil)
	if err != nil {
		return nil, err
	}
	uploader := s3Uploader{client: client, bucket: &bucket, copyPartBytes: s3CopyPartBytes}
	if encryption := s.get(s3Encryption); encryption != customerEncryption {
		uploader.encryption = types.ServerSideEncryption(encryption)
	}
	if key := s.get(s3KMSKey); key != "" {
		uploader.kmsKey = &key
	}
	return newConnection(opened, uploader, custom), nil
}

func s3Options(ctx context.Context, bucket string, s settings) (s3.Options, error) {
	endpoint, err := s.endpoint(s3Endpoint)
	if err != nil {
		return s3.Options{}, err
	}
	cfg, err := loadAWSConfig(ctx, s)
	if err != nil {
		return s3.Options{}, err
	}
	options := s3.NewFromConfig(cfg).Options()
	if endpoint == "" && options.BaseEndpoint != nil {
		endpoint = *options.BaseEndpoint
		if err := s.checkEndpoint("the AWS profile's endpoint_url", endpoint); err != nil {
			return s3.Options{}, err
		}
	}
	if endpoint != "" {
		if options.UsePathStyle = !s.enabled(s3VirtualHosted); !options.UsePathStyle {
			// Official Lance expects the bucket to be in such an endpoint already, and the SDK adds it.
			endpoint = strings.Replace(endpoint, "://"+bucket+".", "://", 1)
		}
		options.BaseEndpoint = &endpoint
	}
	// Many S3-compatible servers lack the checksums that the SDK would add unasked.
	if s.get(s3Checksum) != "" {
		options.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenSupported
	} else if s.environment["AWS_REQUEST_CHECKSUM_CALCULATION"] == "" {
		options.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	}
	options.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	options.ContinueHeaderThresholdBytes = -1 // saves a round trip for each part
	headers, err := s3HeadersOf(s)
	if err != nil {
		return s3.Options{}, err
	}
	options.APIOptions = append(options.APIOptions, headers.register)
	return options, requireCredentials(ctx, options.Credentials, s)
}

func loadAWSConfig(ctx context.Context, s settings) (aws.Config, error) {
	retries, err := s.maxRetries()
	if err != nil {
		return aws.Config{}, err
	}
	load := []func(*config.LoadOptions) error{
		config.WithRegion(s.get(s3Region)),
		config.WithDefaultRegion(s3FallbackRegion),
		config.WithSharedConfigProfile(s.options[s3Profile[0]]),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = max(o.ExpiryWindow, renewalMargin) }),
		config.WithLogger(logging.Nop{}),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(tuneTransport)),
	}
	if s.enabled(s3Anonymous) {
		load = append(load, config.WithCredentialsProvider(aws.AnonymousCredentials{}))
	} else if source := s.source(s3KeyID); source[s3KeyID[0]] != "" && s.options[s3Profile[0]] == "" {
		// A key, its secret and its token must come from the same place.
		one := settings{environment: source}
		load = append(load, config.WithCredentialsProvider(
			credentials.NewStaticCredentialsProvider(one.get(s3KeyID), one.get(s3Secret), one.get(s3Token))))
	}
	cfg, err := config.LoadDefaultConfig(ctx, load...)
	if err != nil {
		return cfg, failure.Invalid.Errorf("the AWS configuration: %w", err)
	}
	// Set after loading, so that the search for credentials keeps the SDK's short patience.
	cfg.Retryer = func() aws.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts = cmp.Or(cfg.RetryMaxAttempts, retries+1)
			o.RateLimiter = ratelimit.None // under throttling, its budget would fail requests untried
			o.Backoff = retry.BackoffDelayerFunc(func(attempts int, _ error) (time.Duration, error) {
				return backoff(max(attempts, 1)), nil
			})
			o.Retryables = append(o.Retryables, retry.RetryableHTTPStatusCode{Codes: map[int]struct{}{429: {}}})
			// The SDK gives up on a reply that breaks off, such as a listing.
			o.Retryables = append(o.Retryables, retry.IsErrorRetryableFunc(func(err error) aws.Ternary {
				if _, broken := errors.AsType[*smithy.DeserializationError](err); broken && errors.Is(err, io.ErrUnexpectedEOF) {
					return aws.TrueTernary
				}
				return aws.UnknownTernary
			}))
		})
	}
	return cfg, nil
}

// requireCredentials says what to set, where the SDK would speak of its last resort, the instance's role.
func requireCredentials(ctx context.Context, provider aws.CredentialsProvider, s settings) error {
	if provider == nil || s.enabled(s3Anonymous) {
		return nil
	}
	_, err := provider.Retrieve(ctx)
	if err == nil {
		return nil
	}
	const advice = "no AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or AWS_SKIP_SIGNATURE=true for a public bucket"
	_, incomplete := errors.AsType[*credentials.StaticCredentialsEmptyError](err)
	if incomplete || aws.IsCredentialsProvider(provider, (*ec2rolecreds.Provider)(nil)) && s.enabled(setting{"AWS_EC2_METADATA_DISABLED"}) {
		return Denied.Errorf(advice)
	}
	return fmt.Errorf("%s: %w", advice, err)
}

// bucketRegion reads a header that S3 sends even when it refuses or redirects the request.
func bucketRegion(ctx context.Context, client *s3.Client, bucket string) (string, error) {
	configured := client.Options().Region
	head, err := client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &bucket})
	if err == nil {
		return cmp.Or(aws.ToString(head.BucketRegion), configured), nil
	}
	if response := s3Response(err); response != nil && response.StatusCode < 500 {
		return cmp.Or(response.Header.Get("X-Amz-Bucket-Region"), configured), nil
	}
	return "", fmt.Errorf("find the bucket's region: %w", err)
}

// s3Response returns nil when no server answered.
func s3Response(err error) *smithyhttp.Response {
	if e, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && e.Response != nil && e.Response.Response != nil && e.Response.StatusCode != 0 {
		return e.Response
	}
	return nil
}

func s3Reply(err error) (reply, bool) {
	// A call to another service, for credentials, can fail inside ours. Its answer says nothing of the object.
	if call, ok := errors.AsType[*smithy.OperationError](err); ok {
		if inner, ok := errors.AsType[*smithy.OperationError](call.Err); ok && inner.ServiceID != s3.ServiceID {
			return reply{}, true
		}
	}
	response := s3Response(err)
	api, ok := errors.AsType[smithy.APIError](err)
	if response == nil || !ok {
		return reply{}, false
	}
	return reply{response.StatusCode, api.ErrorCode(), api.ErrorMessage()}, true
}

func s3Version(as func(any) bool) string {
	if listed := (types.Object{}); as(&listed) {
		return aws.ToString(listed.ETag)
	}
	if got := (s3.GetObjectOutput{}); as(&got) {
		return aws.ToString(got.ETag)
	}
	if head := (s3.HeadObjectOutput{}); as(&head) {
		return aws.ToString(head.ETag)
	}
	return ""
}
