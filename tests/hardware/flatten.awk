# Reads JSON, one token a line, and prints PATH=VALUE for each value, as in gpus.0.name=Tesla T4.

function path(    text, i) {
    text = key[1]
    for (i = 2; i <= depth; i++)
        text = text "." key[i]
    return text
}

$0 == "{" { is_array[++depth] = 0; expect_key = 1; next }
$0 == "[" { is_array[++depth] = 1; expect_key = 0; key[depth] = 0; next }
$0 == "}" || $0 == "]" { depth--; expect_key = 0; next }
$0 == "," { if (is_array[depth]) key[depth]++; else expect_key = 1; next }
$0 == ":" { next }
{
    gsub(/^"|"$/, "")
    if (expect_key)
        key[depth] = $0
    else
        print path() "=" $0
    expect_key = 0
}
