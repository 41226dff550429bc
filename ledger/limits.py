"""Every limit, named. docs/format.md lists those that are part of the format."""

MiB = 1 << 20

# Part of the format: the verifier refuses a log that exceeds them.
MAX_LEAF_BYTES = 65_535  # an entry bundle of tlog-tiles has 16-bit lengths
MAX_NAME_BYTES = 256
MAX_BODY_BYTES = 256 * MiB
MAX_STORED_BODY_BYTES = MAX_BODY_BYTES + MiB  # room for the salt and the details beside the largest content
MAX_EXPANSION = 100_000  # records that a decision's evidence, or a turn's products, may come to through sets
MAX_EXPANSION_LINKS = 4 * MAX_EXPANSION  # links followed on the way, repeats and sets included
MAX_SIGNATURE_DISTANCE = 4_096  # leaves from a record to the agent signature that covers it
MAX_INTEGER = 2**53 - 1  # RFC 8785 cannot write a larger one exactly
MAX_RECEIPT_RECORDS = 8_192  # under one compression receipt, whose roots are worked out under the write lock
MAX_SEGMENT_BYTES = 320 * MiB  # unpacked; room for the largest body

# What the writer accepts and makes.
MAX_JSON_DEPTH = 200
MAX_DIRECT_LINKS = 24  # for each relation; two such lists of the longest names still fit a leaf
MAX_OPEN_CALLS = 100_000  # model and tool calls that one adapter follows at a time
MAX_SIGNER_SECONDS = 10  # by default, for a signer that holds the log's key elsewhere
SIGN_EVERY = 1_024  # leaves; with their signatures and keys they stay within MAX_SIGNATURE_DISTANCE

# What the importers read.
MAX_DOCUMENT_CHARACTERS = 512 * MiB  # one line, or a file that is not JSON Lines: each is parsed in memory
MAX_FILE_SPANS = 2_000_000  # a file's spans are put in order in memory
MAX_SPAN_VERSIONS = 16  # spans of one id and different data

# What the verifier reads.
MAX_PROOF_BYTES = 2_048 * MiB
MAX_PROOF_RECORDS = 4_000_000
MAX_KEY_FILE_BYTES = MiB  # also policies, checkpoints and receipts
MAX_ANNEX_BYTES = 128 * MiB
MAX_ANCHORS = 16_384  # in an annex
MAX_STATEMENTS = 32  # in an annex
MAX_TOKENS = 32  # time stamps of one checkpoint
MAX_TOKEN_BYTES = 65_536
MAX_OTHER_FILES = 10_000  # in an export, and folders, of which it has three for each 256,000 records

# What the service accepts. The first three are defaults.
MAX_REQUEST_BYTES = 64 * MiB  # also after unpacking
MAX_REQUESTS = 512  # under way at once; one token gets half
MAX_UPLOAD_SECONDS = 60
MAX_REQUEST_VALUES = 2_097_152  # keys and values; it grows with a larger limit on the bytes
MAX_REQUEST_LEAVES = 262_144
MAX_REQUEST_RECEIPTS = 32_768  # in one answer, where each takes kilobytes
MAX_HEAD_BYTES = 65_536  # a request's line and headers, at a witness too
MAX_WAIT_SECONDS = 30  # for a request's head, or for a peer to read on; a witness waits as long for a whole request
MAX_IDLE_SECONDS = 75  # between requests; longer than common proxies keep a connection, so that they close it first
MAX_CONNECTIONS = 4_096
MAX_WITNESS_CONNECTIONS = 256  # each has a thread
MAX_MONITOR_LEAVES = 16_384  # in one request to a monitor
MAX_MONITOR_BYTES = 16 * MiB  # of that request
MAX_MONITOR_CONNECTIONS = 16  # each has a thread, and may hold a request
MAX_LOOKUP = 4_096  # records in one answer
MAX_RUNS_LISTED = 1_000  # on one page
MAX_SEAL_SKEW_SECONDS = 3_600
