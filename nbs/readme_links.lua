-- The README is read from the repository's root, where the pages lie under nbs/.
function Link(link)
  if not quarto.doc.is_format("gfm") or link.target:match("^%a+:") or link.target:match("^#") then
    return link
  end
  if link.target:match("%.qmd$") then
    return link.content -- made while the site is built, so there is no file to link to
  end
  link.target = "nbs/" .. link.target
  return link
end
