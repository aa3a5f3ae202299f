# Words for the releases' conditions on JSON. Add to them, but change the meaning of none.

# Equal to $old, but for fields that objects have gained.
def keeps($old):
  . as $new
  | type == ($old | type) and
    if type == "object" then all($old | keys[]; . as $key | $new | has($key) and (.[$key] | keeps($old[$key])))
    elif type == "array" then length == ($old | length) and all(keys[]; . as $at | $new[$at] | keeps($old[$at]))
    else . == $old
    end;

# Of `jeheap top --json`: the values by a key or label, and the first row of a function.
def rows($key): [.rows[] | {key: (.[$key] // .labels[$key]), value}] | from_entries;
def row($function): first(.rows[] | select(.function | endswith($function))) // {};

# Of `jeheap convert --json`: the samples with a function on their stack, and their sum in a column.
def at($function): [.samples[] | select(any(.frames[]; .function | endswith($function)))];
def mib($function; $column): ([at($function)[][$column].value] | add // 0) / 1048576 | round;

# Of `cargo metadata`: each feature of our libraries, with all of their features that it turns on.
def features:
  [.packages[] | select(.name | startswith("jemalloc-")) | .name as $package | .features | to_entries[]
    | {key: "\($package)/\(.key)", value: [.value[] | if contains("/") then . else "\($package)/\(.)" end]}]
  | from_entries as $direct
  | $direct | with_entries(.value = ([.key | recurse($direct[.][] | select($direct[.]))] | unique));
