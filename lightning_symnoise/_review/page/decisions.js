class Decisions extends EventTarget {
  #s = JSON.parse(localStorage.getItem(header.dataset) ?? "null") ?? {list:{}, ans:Object.fromEntries(report.decisions.map(d=>[d.index,d])), skip:{}}; #steps=[];
  stored=true; unapplied=0; unclaimed=0; reviewer="";
  of(r){return this.#s.list[r.index] ?? this.answer(r)} dispute(){return []} answer(r){return this.#s.ans[r.index]}
  skipped(r){return !!this.#s.skip[r.index]} get lastAnswered(){return this.#s.last}
  #do(rows,f){this.#steps.push([structuredClone(this.#s),rows.map(r=>r.index)]); rows.forEach(f); this.#fire()}
  #fire(){localStorage.setItem(header.dataset,JSON.stringify(this.#s)); this.dispatchEvent(new Event("change"))}
  skip(r){this.#do([r],r=>this.#s.skip[r.index]=1)} unskip(rs){this.#do(rs,r=>delete this.#s.skip[r.index])}
  decide(rs,c,spot){this.#do(rs,r=>{this.#s[spot?"ans":"list"][r.index]={...c(r),time:new Date().toISOString(),spot_check:spot}; if(spot)this.#s.last=r.index})}
  reopen(r){this.#do([r],r=>delete this.#s.list[r.index]);return true}
  undo(){const [s,c]=this.#steps.pop();this.#s=s;this.#fire();return c} get undoable(){return this.#steps.length>0}
  get size(){return Object.keys({...this.#s.list,...this.#s.ans}).length} get local(){return this.size}
}
const decisions = new Decisions();
